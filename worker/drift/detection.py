"""Decides whether a pass rate has newly drifted, and whether a known change is over. It does no I/O.

A series is the overall traffic (always at index 0) or one segment of it. The z-tests are in `judgestats.drift`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from judgecore.alert import Alert, RateChange
from judgecore.settings.alerts import Drift
from judgecore.tally import FAILED_TOOL, OVERALL, STRATUM, Series, segment_name, series_named
from judgecore.times import DAY, HOUR, WEEK
from judgestats import drift
from judgestats.drift import AGE, FEWEST, PASSED, TESTS, WEIGHT, RateComparison, Variation
from judgestats.estimates import Z95, Floats, Mask
from worker.drift.history import History

# A segment's change is reported as the whole rubric's if the overall rate moved the same way by this z-score.
_OVERALL_Z = 3


class Findings(NamedTuple):
    """By test, then by series. `excess` is z divided by its threshold, so beyond 1 or -1 it is significant."""

    results: dict[str, RateComparison]
    fall_limits: dict[str, Floats]
    excess: dict[str, Floats]


def is_tested(series: Series) -> bool:
    """Only segments and the overall rate are tested, since a new sampling rule can change what a stratum holds."""
    return series[0] not in (STRATUM, FAILED_TOOL)


def run_drift_tests(
    series: Sequence[Series], days: Floats, variation: Variation, settings: Drift, rubrics: int
) -> Findings:
    """Runs every test on every series, correcting for multiple comparisons by splitting the false-alert budget.

    `days` may hold many points in time at once, on axes before that of the series.
    """
    results = drift.run_tests(days, variation)
    testable = np.any([result.enough.reshape(-1, len(series)).any(axis=0) for result in results.values()], axis=0)
    tested = np.array([is_tested(each) for each in series])
    budget, segments = settings.false_alerts_per_year / rubrics, int((tested & testable)[1:].sum())

    def limits(test: str, falls: bool) -> Floats:
        found = np.where(tested, drift.threshold(test, falls, segments, budget), np.inf)
        found[0] = drift.threshold(test, falls, None, budget)
        return found

    fall_limits = {test: limits(test, falls=True) for test in TESTS}
    excess = {
        test: result.z / np.where(result.z < 0, fall_limits[test], limits(test, falls=False))
        for test, result in results.items()
    }
    return Findings(results, fall_limits, excess)


def without_known_changes(history: History, alerts: Sequence[Alert]) -> Floats:
    """Returns the days with known changes removed, so that none is found twice nor its end mistaken for a rise."""
    days = history.days * history.days_within(history.comparable_since)
    for alert, change, index, normal in _known_changes(history, alerts):
        over_at = alert.settled_at if alert.ending == "recovered" and alert.settled_at else np.inf
        during = history.days_touching(change.began_at, over_at)
        if index:
            # Counting the segment at its normal rate keeps the rest of the traffic comparable with its whole history.
            days[PASSED, 0] += during * (normal * days[WEIGHT, index] - days[PASSED, index])
        # A lasting change is the new baseline: from its estimated onset, but from no earlier than the days that the
        # test found changed. For an accepted change, the baseline starts a week before it was accepted.
        tested_since = alert.started_at - DAY * int(TESTS[change.test].current.sum())
        since = max(change.began_at, tested_since, (alert.settled_at or 0) - WEEK)
        kept = ~during if alert.ending == "recovered" else history.days_within(since)
        days[:, _overlapping(history, index)] *= kept
    return days


def ordinary_variance(history: History, alerts: Sequence[Alert], settings: Drift) -> Variation:
    """Estimates how much each true rate varies from day to day, leaving out the week after each known change."""
    steps = [history.comparable_since]
    for alert, change, _, _ in _known_changes(history, alerts):
        steps += [change.began_at, alert.settled_at or 0] if alert.ending == "recovered" else [change.began_at]
    near_a_change = np.any([history.days_touching(step - DAY, step + WEEK) for step in steps], axis=0)
    return drift.daily_variance(
        history.days * ~near_a_change, settings.daily_variation, persistence(history, alerts, settings)
    )


def persistence(history: History, alerts: Sequence[Alert], settings: Drift) -> Floats:
    """The evidence that each series' variation lasts for days. What the overall rate shows holds for segments too."""
    moments = [history.comparable_since]
    for alert in alerts:
        if alert.change:
            moments += [alert.change.began_at, (alert.ending == "recovered" and alert.settled_at) or 0]
    steps = [(history.until - moment) / DAY - 0.5 for moment in moments if moment > 0]
    long = np.concatenate([history.days[:, 0], history.earlier_days], axis=-1)
    overall = drift.persistence_of(long, settings.daily_variation, steps)
    segments = drift.persistence_of(history.days[:, 1:], settings.daily_variation, steps)
    return np.append(overall, np.maximum(segments, overall))


def new_change(
    history: History,
    alerts: Sequence[Alert],
    settings: Drift,
    rubrics: int,
    is_explained: Callable[[Series, Sequence[tuple[float, float]], float], bool] = lambda *_: False,
) -> RateChange | None:
    """Returns the change to alert on now, if any, given the rubric's earlier alerts. `explain` adds its cause.

    `is_explained` takes a series, two spans of time and the change between them, and says if another alert covers it.
    """
    days, variation = without_known_changes(history, alerts), ordinary_variance(history, alerts, settings)
    results, _, excess = run_drift_tests(history.series, days, variation, settings, rubrics)
    moved = [
        (test, int(index))
        for test in TESTS
        for index in np.flatnonzero(np.abs(excess[test]) > 1)
        if not _already_alerted(history, alerts, int(index), results[test])
        and not is_explained(
            history.series[index],
            [history.span_of(TESTS[test].baseline), history.span_of(TESTS[test].current)],
            results[test].current[index] - results[test].previous[index],
        )
    ]
    if not moved:
        return None
    # Prefer the overall rate, then the most significant segment. The first test that found it describes the change.
    index = min(moved, key=lambda found: (found[1] > 0, -abs(excess[found[0]][found[1]])))[1]
    test = next(test for test, other in moved if other == index)
    z = results[test].z
    if z[0] * np.sign(z[index]) > _OVERALL_Z and not _already_alerted(history, alerts, 0, results[test]):
        index = 0
    return describe(history, days, index, test, results[test], variation)


def recovered_at(history: History, alert: Alert, settings: Drift) -> float | None:
    """Returns when the rate returned to normal, or None. A segment with no traffic for a week has recovered too."""
    for _, change, index, normal in _known_changes(history, [alert]):
        days = history.days[:, index] * history.days_within(change.began_at)
        variation = ordinary_variance(history, [alert], settings).of_series(index)
        for length in (1, 3, 7):
            if history.until - length * DAY >= change.began_at and _is_normal(days, length, change, normal, variation):
                return history.until - length * DAY
        if not history.days[WEIGHT, index, :7].any() and drift.size(history.days[:, 0] @ (AGE < 7)) >= FEWEST:
            return history.until - WEEK
    return None


def _is_normal(days: Floats, length: int, change: RateChange, normal: float, variation: Variation) -> bool:
    """An equivalence test: whether the last `length` days are near the normal rate and clearly unlike the change."""

    def distance(window: Mask) -> tuple[float, float]:
        away = (drift.rate(days @ window) - normal) * np.sign(change.size)
        enough = drift.size(days @ window) >= FEWEST
        return (float(away), float(drift.level_error(days, window, variation))) if enough else (0, np.inf)

    (remaining, error), (earlier, earlier_error) = distance(length > AGE), distance(length <= AGE)
    if remaining > min(abs(change.size) / 3, 2 * error):
        return False
    if length == 7:
        return remaining + 3 * error < abs(change.size)
    # A short window must do better: it is looked at many times, and the size at detection is biased upwards.
    return remaining + 4 * error < max(abs(change.size) - change.margin, earlier - 2 * earlier_error)


def _known_changes(history: History, alerts: Sequence[Alert]) -> list[tuple[Alert, RateChange, int, float]]:
    """Returns the changes whose normal rate this evaluator version has measured, with their series and that rate."""
    known = []
    for alert in alerts:
        change = alert.change
        is_old = alert.settled_at and alert.settled_at < history.until - drift.DAYS * DAY
        if is_old or not change or (series := series_named(change.segment)) not in history.series:
            continue
        index = history.series.index(series)
        before = history.days[:, index] @ history.days_within(*change.baseline)
        if (change.rubric_version, change.judge_version) == history.evaluator_version[1:]:
            known.append((alert, change, index, change.normal))
        elif drift.size(before) >= FEWEST:
            known.append((alert, change, index, float(drift.rate(before))))
    return known


def _overlapping(history: History, index: int) -> Mask:
    """Marks the series that share traces with the one at `index`. A segment does not mark the overall series."""
    dimension = history.series[index][0]
    others = np.array([not index or other[0] not in (dimension, OVERALL[0]) for other in history.series])
    others[index] = True
    return others


def _already_alerted(history: History, alerts: Sequence[Alert], index: int, result: RateComparison) -> bool:
    """Whether a significant result is only an open alert's change, either wearing off or still taking effect."""
    size = result.current[index] - result.previous[index]
    for alert, change, origin, _ in _known_changes(history, [alert for alert in alerts if not alert.ending]):
        age = history.until - alert.started_at
        taking_effect = age < DAY or (age < WEEK and abs(size) < abs(change.size))
        if _overlapping(history, origin)[index] and (size * change.size < 0 or taking_effect):
            return True
    return False


def describe(
    history: History, tested: Floats, index: int, test: str, result: RateComparison, variation: Variation
) -> RateChange:
    """Reports the measured rates and the estimated change point, using only the days that have data in `tested`."""
    days, used = history.days[:, index], tested[WEIGHT, index] > 0
    baseline = TESTS[test].baseline & used
    previous, current = (float(drift.rate(days @ window)) for window in (baseline, TESTS[test].current & used))
    searched = np.repeat(used & ((drift.DAYS if test == "slide" else 14) > AGE), 24)
    dated = _where_clearest(history, index, result)
    hours = history.hours(history.series[dated]) * searched
    onset = drift.onset(hours, history.days[:, dated] * used, baseline, current < previous, variation.daily[dated])
    began_at, earliest, latest = (float(history.until - HOUR * hours_ago) for hours_ago in onset)
    # A one-day test's baseline may be a single weekday, but recovery is measured against the rate of whole weeks.
    if TESTS[test].current.sum() == 1 and (before := used & history.days_within(began_at - 4 * WEEK, began_at)).any():
        baseline = before
    return RateChange(
        *history.evaluator_version[1:],
        segment=segment_name(history.series[index]),
        test=test,
        previous=previous,
        current=current,
        margin=float(Z95 * result.error[index]),
        began_at=began_at,
        normal=float(drift.rate(days @ baseline)),
        baseline=history.span_of(baseline),
        waiting=history.waiting[history.series[index]],
        window=history.span_of(TESTS[test].current & used),
        began_between=(earliest, latest),
    )


def _where_clearest(history: History, index: int, result: RateComparison) -> int:
    """Returns the series to date a change from. In the overall rate, a small segment's change is mostly noise."""
    z = result.z * np.sign(result.z[index]) * [is_tested(series) for series in history.series]
    clearest = int(np.argmax(z))
    return clearest if not index and z[clearest] > z[index] else index
