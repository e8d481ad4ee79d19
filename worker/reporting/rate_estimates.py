"""Turns a `Tally` of weighted sums into rate estimates with 95% confidence intervals.

Each verdict is weighted by the inverse of its sampling probability, so the weighted mean (the Hájek estimator) speaks
for all traffic. The pass rate uses prediction-powered inference: it adds to the cheap judge's rate its mean error on
the random sample that the strong judge has reviewed, and then the error that remains on people's labels.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

from judgecore.tally import Tally
from judgestats.estimates import (
    Z95,
    Interval,
    Pairs,
    Sums,
    conversation_effect,
    corrected,
    weighted_mean,
    widened,
    wilson,
)
from worker.judging.corrections import EPSILON, audited_sample, corrections, reviewed, separate_shift

_FEWEST_CHECKS = 20
_FEWEST_CHECKS_OF_A_LABEL = 10
_FEWEST_LABELS_TO_HELP = 50


class LabelComparison(NamedTuple):
    """A person's label of a verdict. `shift` is the person's pass (1 or 0) minus the verdict's `expected_pass`."""

    weight: float
    shift: float


class Overturned(NamedTuple):
    """The shares of the cheap judge's passes and of its fails that the strong judge overturns, where known."""

    passes: Interval | None
    fails: Interval | None


def cheap_tier(sums: Tally) -> Interval | None:
    return weighted_mean(_cheap_passes(sums), _design_effect(sums)) if sums.first_w >= EPSILON else None


def pass_rate(sums: Tally, *longer: Tally) -> Interval | None:
    """Estimates the share of all traffic that the strong tier would pass. `corrections` explains `longer`."""
    passes = Sums(sums.scored_w, sums.scored_ww, sums.pass_w, sums.pass_ww, sums.pass_ww)
    return _corrected_mean(passes, sums, longer, "shift")


def mean_score(sums: Tally, *longer: Tally) -> Interval | None:
    scores = Sums(sums.scored_w, sums.scored_ww, sums.score_w, sums.score_ww, sums.score_squared_ww)
    return _corrected_mean(scores, sums, longer, "score_shift")


def audited(sums: Tally, rate: Interval | None) -> Interval | None:
    """Returns the `pass_rate` if enough of the window's own random reviews stand behind it."""
    size = reviewed(sums, True).size + reviewed(sums, False).size + audited_sample(sums).size
    return rate if size >= _FEWEST_CHECKS else None


def overturned(sums: Tally, z: float = Z95) -> Overturned:
    """Covers all of the cheap judge's verdicts, whether it was sure of them or not."""
    return Overturned(_overturned_share(sums, True, z), _overturned_share(sums, False, z))


def confident_overturned(sums: Tally, z: float = Z95) -> Interval | None:
    """Estimates the share that the strong judge would overturn, of the confident verdicts that it has not reviewed."""
    samples = [each for each in (reviewed(sums, True), reviewed(sums, False), audited_sample(sums)) if each.size]
    # A window in which every verdict was audited has no unchecked weight, so the audits are counted as well.
    weights = [each.unchecked_w + each.size for each in samples]
    if not samples:
        return None
    share = sum(weight * each.differs for weight, each in zip(weights, samples, strict=True)) / sum(weights)
    size = sum(weights) ** 2 / sum(weight**2 / each.size for weight, each in zip(weights, samples, strict=True))
    return wilson(share, size, z)


def labelled(checks: Sequence[LabelComparison], rate: Interval | None) -> Interval | None:
    """Estimates the pass rate that people would give to all traffic, by correcting the `pass_rate`."""
    if rate is None or len(checks) < _FEWEST_CHECKS:
        return None
    total = sum(check.weight for check in checks)
    shift = sum(check.weight * check.shift for check in checks) / total
    squared = sum(check.weight * check.shift**2 for check in checks) / total
    return corrected(rate, shift, squared, total**2 / sum(check.weight**2 for check in checks))


def with_labels(checks: Sequence[LabelComparison], rate: Interval | None) -> Interval | None:
    """Corrects the `pass_rate` by people's labels if they show that it is off, or add less error than it has."""
    if rate is None or len(checks) < _FEWEST_LABELS_TO_HELP:
        return rate
    exact = labelled(checks, Interval(0.5, 0.5, 0.5))
    helps = exact and (not exact.low <= 0.5 <= exact.high or exact.high - exact.low < rate.high - rate.low)
    return labelled(checks, rate) if helps else rate


def _corrected_mean(values: Sums[float], sums: Tally, longer: Sequence[Tally], shift: str) -> Interval | None:
    """The margin of the corrections is measured on passes, and is used for scores too."""
    if sums.scored_w < EPSILON:
        return None
    groups = corrections(sums, *longer)
    moved = separate_shift(sums) / sums.scored_w + sum(each.share * getattr(each, shift) for each in groups)
    mean = weighted_mean(values, _design_effect(sums), moved)
    margin = Z95 * sqrt(sum(each.share**2 * each.variance for each in groups))
    return widened(mean, margin)


def _overturned_share(sums: Tally, passed: bool, z: float) -> Interval | None:
    own, sample = sums.reviews(passed), reviewed(sums, passed)
    if own.checked_w < EPSILON:
        return None
    total = own.checked_w + own.unreviewed_w
    size = total * sums.all_w / sums.all_ww
    if own.unreviewed_w > EPSILON:
        size = sample.size and 1 / (1 / size + (own.unreviewed_w / total) ** 2 / sample.size)
    share = (own.overturned_w + own.unreviewed_w * sample.differs) / total
    return wilson(share, size, z) if size >= _FEWEST_CHECKS_OF_A_LABEL else None


def _cheap_passes(sums: Tally) -> Sums[float]:
    return Sums(sums.first_w, sums.first_ww, sums.first_pass_w, sums.first_pass_ww, sums.first_pass_ww)


def _design_effect(sums: Tally) -> float:
    """Returns the design effect of clustering by conversation. It is measured on the cheap tier and used for both."""
    if sums.first_w < EPSILON:
        return 1
    return conversation_effect(_cheap_passes(sums), Pairs(sums.pair_ww, sums.pair_pass_ww, sums.pair_both_ww))
