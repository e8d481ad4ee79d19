"""Decides from a history whether a change is new, and whether a known one is over. No I/O, no clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from judgecore.alert import Alert, RateChange
from judgecore.settings.alerts import Drift
from judgecore.tally import FAILED_TOOL, OVERALL, STRATUM, Series, segment_name, series_named
from judgecore.times import DAY, HOUR, WEEK
from judgestats import drift
from judgestats.drift import AGE, FEWEST, PASSED, TESTS, WEIGHT, RateComparison
from judgestats.estimates import Z95, Floats, Mask
from worker.drift.history import History

# A segment's change is announced as the whole rubric's when the overall rate is this far out too.
_OVERALL_TOO = 3


class Findings(NamedTuple):
    """By test and series. `excess` is z over its threshold, so beyond 1 or -1 the series has moved."""

    results: dict[str, RateComparison]
    fall_limits: dict[str, Floats]
    excess: dict[str, Floats]


def is_watched(series: Series) -> bool:
    """Which traces a stratum holds depends on the sampling rules, so its rate can move with a change of them."""
    return series[0] not in (STRATUM, FAILED_TOOL)


def examine(series: Sequence[Series], days: Floats, variation: Floats, settings: Drift, rubrics: int) -> Findings:
    """`days` may hold many moments at once, on axes before that of the series."""
    results = drift.run_tests(days, variation)
    testable = np.any([result.enough.reshape(-1, len(series)).any(axis=0) for result in results.values()], axis=0)
    watched = np.array([is_watched(each) for each in series])
    budget, segments = settings.false_alerts_per_year / rubrics, int((watched & testable)[1:].sum())

    def limits(test: str, falls: bool) -> Floats:
        found = np.where(watched, drift.threshold(test, falls, segments, budget), np.inf)
        found[0] = drift.threshold(test, falls, None, budget)
        return found

    fall_limits = {test: limits(test, falls=True) for test in TESTS}
    excess = {
        test: result.z / np.where(result.z < 0, fall_limits[test], limits(test, falls=False))
        for test, result in results.items()
    }
    return Findings(results, fall_limits, excess)


def like_with_like(history: History, alerts: Sequence[Alert]) -> Floats:
    """The history with known changes taken out, so that none is found twice, nor its end mistaken for a rise."""
    days = history.days * history.days_within(history.comparable_since)
    for alert, change, place, normal in _known(history, alerts):
        over_at = alert.settled_at if alert.ending == "recovered" and alert.settled_at else np.inf
        during = history.days_touching(change.began_at, over_at)
        if place:
            # The rest of the traffic stays watched against its whole history.
            days[PASSED, 0] += during * (normal * days[WEIGHT, place] - days[PASSED, place])
        # A change that lasts is the baseline from then on. One that was accepted is taken as it last stood.
        since = max(_surely_begun(alert, change), (alert.settled_at or 0) - WEEK)
        kept = ~during if alert.ending == "recovered" else history.days_within(since)
        days[:, _overlapping(history, place)] *= kept
    return days


def ordinary_variance(history: History, alerts: Sequence[Alert], settings: Drift) -> Floats:
    """By series. It is measured between neighbouring weeks, so the week after each known step is left out."""
    steps = [history.comparable_since]
    for alert, change, _, _ in _known(history, alerts):
        steps += [change.began_at, alert.settled_at or 0] if alert.ending == "recovered" else [change.began_at]
    unsettled = np.any([history.days_touching(step - DAY, step + WEEK) for step in steps], axis=0)
    return drift.daily_variance(history.days * ~unsettled, settings.daily_variation)


def new_change(history: History, alerts: Sequence[Alert], settings: Drift, rubrics: int) -> RateChange | None:
    """The change that should be announced now, given the rubric's earlier alerts. Its cause is yet to be found."""
    days = like_with_like(history, alerts)
    results, _, excess = examine(history.series, days, ordinary_variance(history, alerts, settings), settings, rubrics)
    moved = [
        (test, int(place))
        for test in TESTS
        for place in np.flatnonzero(np.abs(excess[test]) > 1)
        if not _is_echo(history, alerts, int(place), results[test])
    ]
    if not moved:
        return None
    # The overall rate if it moved, else the segment that is furthest out, in the words of the first test to see it.
    place = min(moved, key=lambda found: (found[1] > 0, -abs(excess[found[0]][found[1]])))[1]
    test = next(test for test, other in moved if other == place)
    z = results[test].z
    if z[0] * np.sign(z[place]) > _OVERALL_TOO and not _is_echo(history, alerts, 0, results[test]):
        place = 0
    return describe(history, days, place, test, results[test])


def recovered_at(history: History, alert: Alert, settings: Drift) -> float | None:
    """When the rate was back to normal, if it now is. A new rubric version can tell only if it has judged the past."""
    for _, change, place, normal in _known(history, [alert]):
        days = history.days[:, place] * history.days_within(change.began_at)
        variation = ordinary_variance(history, [alert], settings)[place]
        for length in (1, 3, 7):
            if history.until - length * DAY >= change.began_at and _is_back(days, length, change, normal, variation):
                return history.until - length * DAY
        retired = not history.days[WEIGHT, place, :7].any() and drift.size(history.days[:, 0] @ (AGE < 7)) >= FEWEST
        if retired:
            return history.until - WEEK
    return None


def _surely_begun(alert: Alert, change: RateChange) -> float:
    """The onset is an estimate. A test of one day vouches for that day only."""
    return max(change.began_at, alert.started_at - DAY * int(TESTS[change.test].current.sum()))


def _is_back(days: Floats, length: int, change: RateChange, normal: float, variation: Floats) -> bool:
    """Whether the last `length` of the `days` since the change are near normal, and clearly unlike the change."""

    def distance(window: Mask) -> tuple[float, float]:
        away = (drift.rate(days @ window) - normal) * np.sign(change.size)
        enough = drift.size(days @ window) >= FEWEST
        return (float(away), float(drift.level_error(days, window, variation))) if enough else (0, np.inf)

    (left, error), (lasted, lasted_error) = distance(length > AGE), distance(length <= AGE)
    if left > min(abs(change.size) / 3, 2 * error):
        return False
    if length == 7:
        return left + 3 * error < abs(change.size)
    # Chance had a part in the announced size, and a short window has many chances to look well.
    return left + 4 * error < max(abs(change.size) - change.margin, lasted - 2 * lasted_error)


def _known(history: History, alerts: Sequence[Alert]) -> list[tuple[Alert, RateChange, int, float]]:
    """The changes that this instrument saw both sides of, with the place of their series and its normal rate."""
    known = []
    for alert in alerts:
        change = alert.change
        if not change or (series := series_named(change.segment)) not in history.series:
            continue
        if alert.settled_at and alert.settled_at < history.until - drift.DAYS * DAY:
            continue
        place = history.series.index(series)
        before = history.days[:, place] @ history.days_within(*change.baseline)
        if (change.rubric_version, change.judge_version) == history.instrument[1:]:
            known.append((alert, change, place, change.normal))
        elif drift.size(before) >= FEWEST:
            known.append((alert, change, place, float(drift.rate(before))))
    return known


def _overlapping(history: History, place: int) -> Mask:
    """The series in which a change at `place` would be found again, but for the overall one of a segment's change."""
    dimension = history.series[place][0]
    others = np.array([not place or other[0] not in (dimension, OVERALL[0]) for other in history.series])
    others[place] = True
    return others


def _is_echo(history: History, alerts: Sequence[Alert], place: int, result: RateComparison) -> bool:
    """Whether it is only an open alert's change easing, or still setting in."""
    size = result.current[place] - result.previous[place]
    for alert, change, origin, _ in _known(history, [alert for alert in alerts if not alert.ending]):
        age = history.until - alert.started_at
        setting_in = age < DAY or (age < WEEK and abs(size) < abs(change.size))
        if _overlapping(history, origin)[place] and (size * change.size < 0 or setting_in):
            return True
    return False


def describe(history: History, tested: Floats, place: int, test: str, result: RateComparison) -> RateChange:
    """The rates are as they were measured, over the days that `like_with_like` left in `tested`."""
    days, used = history.days[:, place], tested[WEIGHT, place] > 0
    baseline = TESTS[test].baseline & used
    previous, current = (float(drift.rate(days @ window)) for window in (baseline, TESTS[test].current & used))
    searched = np.repeat(used & ((drift.DAYS if test == "slide" else 14) > AGE), 24)
    hours = history.hours(history.series[place]) * searched
    began_at = history.until - HOUR * drift.onset(hours, days * used, baseline, current < previous)
    # One weekday's rate is no measure of whole weeks.
    if TESTS[test].current.sum() == 1 and (before := used & history.days_within(began_at - 4 * WEEK, began_at)).any():
        baseline = before
    return RateChange(
        *history.instrument[1:],
        segment=segment_name(history.series[place]),
        test=test,
        previous=previous,
        current=current,
        margin=float(Z95 * result.error[place]),
        began_at=began_at,
        normal=float(drift.rate(days @ baseline)),
        baseline=history.span_of(baseline),
        waiting=history.waiting[history.series[place]],
    )
