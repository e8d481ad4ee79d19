"""Tests of whether a pass rate has moved, on a history of days.

A day is 24 hours counted back from the time of the test, so day 0 is the latest and day 7 the same weekday before.
A history is an array of the seven `FIELDS` by any number of series by `DAYS`, and every series is tested at once.
"""

from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from judgestats.estimates import Floats, Mask, Pairs, Sums, conversation_effect, spread_ratio
from judgestats.persistence import correlations, persistence_z

FIELDS = WEIGHT, WEIGHT2, PASSED, PASSED_WEIGHT2, PAIRS, PAIRS_PASSED, PAIRS_BOTH = range(7)
DAYS = 63
AGE = np.arange(DAYS)
# Nine weeks are too few to tell reliably whether variation lasts, so the overall rate is followed for this many days.
LONG_DAYS = 3 * DAYS
# A window worth fewer equally weighted verdicts than this is not tested.
FEWEST = 20
# How far one weekday's rate may ordinarily be from another's. It counts only where two windows' weekdays differ.
_WEEKDAY_SPREAD = 0.025
_WEEKDAYS = (AGE[:, None] % 7 == np.arange(7)).astype(float)
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# Siegmund's 95% limit for twice the log likelihood ratio of a change point.
_ONSET_DEVIANCE = 7.35
TINY = 1e-9


class DriftTest(NamedTuple):
    """Compares the `current` days with the `baseline` days. `budget` is this test's share of the false alerts."""

    current: Mask
    baseline: Mask
    budget: float


# When several tests find a change, the first of them describes it.
TESTS = {
    "week": DriftTest(AGE < 7, (AGE >= 7) & (AGE < 14), 0.15),
    "day": DriftTest(AGE == 0, (AGE > 0) & (AGE % 7 == 0), 0.65),
    "slide": DriftTest(AGE < 7, AGE >= 14, 0.2),
    # This replaces `day`, with the same budget, until the history holds an earlier day of the same weekday.
    "early_day": DriftTest(AGE == 0, (AGE > 0) & (AGE < 14), 0.65),
}
# The rest of the allowance of false alerts is left to the alerts on the measurement itself.
_DRIFT_SHARE = 0.9
_FALLS_SHARE = 0.85
_OVERALL_SHARE = 0.8


class Variation(NamedTuple):
    """The variance of a day's true rate around its weekday's, and the part of it that carries over to the next days."""

    daily: Floats
    lasting: Floats

    def of_series(self, index: int) -> "Variation":
        return Variation(self.daily[index], self.lasting[index])


class Onset(NamedTuple):
    """How many hours ago a change most likely began, and the ends of a 95% confidence interval for that."""

    likeliest: int
    earliest: int
    latest: int


class RateComparison(NamedTuple):
    """`error` is the standard error of the difference. `z` is zero where there is not `enough` to test."""

    previous: Floats
    current: Floats
    error: Floats
    z: Floats
    enough: Mask


def rate(sums: Floats) -> Floats:
    return np.asarray(np.clip(sums[PASSED] / (sums[WEIGHT] + TINY), 0, 1))


def size(sums: Floats) -> Floats:
    """The effective sample size (Kish): how many equally weighted verdicts the sums are worth."""
    return np.asarray(sums[WEIGHT] ** 2 / (np.abs(sums[WEIGHT2]) + TINY))


def smoothed_rate(sums: Floats) -> Floats:
    """The rate with two passes and two failures added, so that a variance taken from it is never zero."""
    return (rate(sums) * size(sums) + 2) / (size(sums) + 4)


def run_tests(days: Floats, variation: Variation) -> dict[str, RateComparison]:
    results = {name: compare(days, test.current, test.baseline, variation) for name, test in TESTS.items()}
    early, needed = results["early_day"], ~results["day"].enough
    return results | {"early_day": early._replace(z=early.z * needed, enough=early.enough & needed)}


def compare(days: Floats, current: Mask, baseline: Mask, variation: Variation) -> RateComparison:
    now, before = days @ current.astype(float), days @ baseline.astype(float)
    rate_now, rate_before = rate(now), rate(before)
    # Each window has its own design effect. If they were pooled, a few heavily weighted verdicts would decide it.
    effect = np.maximum(_design_effect(now), _design_effect(before))
    size_now, size_before = size(now) / effect + TINY, size(before) / effect + TINY
    # The rates are pooled by sample size, not by traffic, since the windows' sampling rates may differ widely.
    pooled = np.clip((rate_now * size_now + rate_before * size_before) / (size_now + size_before), TINY, 1 - TINY)
    difference = rate_now - rate_before
    # The variance comes from the likelihood ratio, since the binomial one makes a few rare failures look significant.
    deviance = 2 * (size_now * _divergence(rate_now, pooled) + size_before * _divergence(rate_before, pooled))
    plain = pooled * (1 - pooled) * (1 / size_now + 1 / size_before)
    sampling = np.where(deviance > 0.01, difference**2 / (deviance + TINY), plain)
    contrast = _shares(days, current) - _shares(days, baseline)
    mismatch = ((contrast @ _WEEKDAYS) ** 2).sum(axis=-1)
    error = np.sqrt(sampling + _variance_of(contrast, variation) + _weekday_variance(pooled) * mismatch + TINY)
    enough = (size(now) >= FEWEST) & (size(before) >= FEWEST)
    return RateComparison(rate_before, rate_now, error, difference / error * enough, enough)


def level_error(days: Floats, window: Mask, variation: Variation) -> Floats:
    """The standard error of a window's rate as a measure of the rate over whole weeks."""
    sums = days @ window.astype(float)
    steadied = smoothed_rate(sums)
    shares = _shares(days, window)
    sampling = steadied * (1 - steadied) * _design_effect(sums) / (size(sums) + TINY)
    mismatch = ((shares @ _WEEKDAYS - 1 / 7) ** 2).sum(axis=-1)
    return np.asarray(np.sqrt(sampling + _variance_of(shares, variation) + _weekday_variance(steadied) * mismatch))


def daily_variance(days: Floats, ordinary: float, persistence: Floats | float = 0) -> Variation:
    """How much a day's true rate varies around its weekday's: `ordinary` squared, or more if past weeks show it.

    `persistence` is each series' result from `persistence_of`.
    """
    past = days[:3, ..., 7:]
    whole = days @ (AGE >= 0).astype(float)
    spread = rate(whole) * (1 - rate(whole))
    floor = ordinary**2 * _room(rate(whole)) + TINY
    rates, sizes = rate(past), size(past)
    sampling = (spread * _design_effect(whole))[..., None] / (sizes + TINY)
    usable = (sizes[..., :-7] >= FEWEST) & (sizes[..., 7:] >= FEWEST)
    # The same weekdays of neighbouring weeks are compared, so that a lasting change counts only once.
    expected = sampling[..., :-7] + sampling[..., 7:] + 2 * floor[..., None]
    surprise = (rates[..., :-7] - rates[..., 7:]) / np.sqrt(expected)
    # Outliers, by the median absolute deviation, were incidents and are no part of ordinary variation.
    middle = usable.sum(axis=-1, keepdims=True) // 2
    median = np.take_along_axis(np.sort(np.where(usable, np.abs(surprise), np.inf)), middle, axis=-1)
    usable &= np.abs(surprise) < 4 * np.maximum(median / _MEDIAN_ABSOLUTE_NORMAL, 1)
    total = (usable / expected**2).sum(axis=-1) + TINY
    seen = floor + (usable * (surprise**2 - 1) / expected).sum(axis=-1) / total / 2
    # A 24-hour window mostly straddles two calendar days, which on average hides a third of their variance.
    excess, noise = 1.5 * seen - floor, 1.5 * np.sqrt(0.75 / total)
    pairs = usable.sum(axis=-1)
    # Excess variance that could be noise is discounted. A clear excess is raised, since few days measure it.
    belief = np.clip(excess / noise / 2.5, 0, 1 + 32 / (pairs + 16))
    unmeasured = 1.25 * np.clip(1 - pairs / 14, 0, 1)
    daily = floor * (1 + unmeasured) + excess * belief
    # Weak evidence is enough, since lasting variation that is overlooked raises several false alerts a year.
    lasting = daily * np.clip(persistence / 0.7 - 1, 0, 1.5)
    return Variation(np.maximum(daily, lasting), lasting)


def persistence_of(days: Floats, ordinary: float, steps: Sequence[float] = ()) -> Floats:
    """The evidence, as a z-score, that variation lasts for days. The history may have any length.

    The latest week is under test, and so is left out. `steps` are the ages, in days, of known changes.
    """
    whole = days.sum(axis=-1)
    sizes = size(days) * (size(days) >= FEWEST) * (np.arange(days.shape[-1]) >= 7)
    with np.errstate(divide="ignore"):
        sampling = (smoothed_rate(whole) * (1 - smoothed_rate(whole)) * _design_effect(whole))[..., None] / sizes
    return persistence_z(rate(days), sampling, ordinary**2 * _room(rate(whole)) + TINY, steps)


@cache
def threshold(test: str, falls: bool, segments: int | None, alerts_a_year: float) -> float:
    """The z past which an hourly check of one rubric raises its share of `alerts_a_year` on steady traffic.

    `segments` is None for the overall rate, and otherwise the number of segments that share the rest.
    """
    allowed = alerts_a_year * _DRIFT_SHARE * TESTS[test].budget * (_FALLS_SHARE if falls else 1 - _FALLS_SHARE)
    allowed *= _OVERALL_SHARE if segments is None else (1 - _OVERALL_SHARE) / max(segments, 1)
    window_days = int(TESTS[test].current.sum())
    z = 2.5
    # Pickands' rate at which a moving sum first passes z, with Siegmund's correction for looking once an hour.
    while 365 / window_days * z * NormalDist().pdf(z) * np.exp(-0.583 * z * np.sqrt(2 / 24 / window_days)) > allowed:
        z += 0.01
    return z


def onset(hours: Floats, days: Floats, baseline: Mask, falls: bool, daily: float) -> Onset:
    """When one series left its baseline. `hours` and `days` start with the latest, and `daily` is from `Variation`."""
    # Weekday effects are taken out, or a change on a Monday would seem to have begun with the weekend.
    older = days * (AGE >= 14)
    by_weekday = older @ _WEEKDAYS
    is_known = (size(by_weekday) >= 5 * FEWEST).all()
    offsets = (rate(by_weekday) - rate(older.sum(axis=-1)))[AGE % 7] * is_known
    weights = days[WEIGHT] * baseline
    normal = rate(days @ baseline) - offsets @ weights / weights.sum() + np.repeat(offsets, 24)
    excess = np.cumsum(hours[PASSED] - normal * hours[WEIGHT]) * (-1 if falls else 1)
    scores = np.maximum(excess, 0) / np.sqrt(np.cumsum(np.abs(hours[WEIGHT2])) + TINY)
    best = int(np.argmax(scores))
    changed = hours[:, : best + 1].sum(axis=-1)
    # The scale is a verdict's variance on the noisier side of the change, plus its part in the day-to-day variation.
    spread = max(share * (1 - share) for share in map(smoothed_rate, (changed, days @ baseline)))
    scale = spread * _design_effect(changed) + daily * size(changed) * 24 / max(best + 1, 24)
    plausible = np.flatnonzero((scores[best] ** 2 - scores**2 <= _ONSET_DEVIANCE * scale) & (hours[WEIGHT] > 0))
    return Onset(best + 1, int(plausible.max(initial=best)) + 1, int(plausible.min(initial=best)))


def _design_effect(sums: Floats) -> Floats:
    weight, weight2 = np.maximum(sums[WEIGHT], 1), np.maximum(sums[WEIGHT2], 1)
    passes = Sums(weight, weight2, sums[PASSED], sums[PASSED_WEIGHT2], sums[PASSED_WEIGHT2])
    pairs = Pairs(sums[PAIRS], sums[PAIRS_PASSED], sums[PAIRS_BOTH])
    return np.asarray(spread_ratio(passes) * conversation_effect(passes, pairs))


def _divergence(share: Floats, other: Floats) -> Floats:
    share = np.clip(share, TINY, 1 - TINY)
    return np.asarray(share * np.log(share / other) + (1 - share) * np.log((1 - share) / (1 - other)))


def _shares(days: Floats, window: Mask) -> Floats:
    """Each day's share of a window's traffic."""
    weights = days[WEIGHT] * window
    return np.asarray(weights / (weights.sum(axis=-1, keepdims=True) + TINY))


def _variance_of(contrast: Floats, variation: Variation) -> Floats:
    """How much day-to-day variation adds to the variance of a weighted sum of the days' rates."""
    own, shared = np.vecdot(contrast, contrast), np.vecdot(contrast @ correlations(DAYS), contrast)
    return np.asarray(variation.daily * own + variation.lasting * shared)


def _room(share: Floats) -> Floats:
    """A rate beyond 10 or 90% has less room to vary: one point would be ten times the failures of a 99.9% rate."""
    return np.minimum(share * (1 - share) / 0.09, 1)


def _weekday_variance(share: Floats) -> Floats:
    return _WEEKDAY_SPREAD**2 * _room(share)
