"""Compares a week with the one before, by rubric and segment, for `tracejudge drift` and the console. It only reads."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection

from judgecore.alert import Alert, Cause, RateChange
from judgecore.settings.alerts import Drift
from judgecore.store import alerts
from judgecore.store.verdicts import control_set, unjudged
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import segment_name
from judgecore.times import DAY, WEEK, hour_rounded_up
from judgestats import drift
from judgestats.drift import DAYS, LONG_DAYS, TESTS, WEIGHT
from worker.drift.causes import explain
from worker.drift.detection import describe, is_tested, ordinary_variance, run_drift_tests, without_known_changes
from worker.drift.headline import KnownRates, ReportedRates
from worker.drift.history import History, load_history
from worker.drift.sensitivity import POWER_Z
from worker.reporting.window import RateWindow, weeks_ending

# A series has insufficient data if its minimum detectable fall is larger than this.
_MAX_DETECTABLE = 0.3


@dataclass(frozen=True)
class WeekOverWeek:
    """`previous` and `current` are the pass rates of `report`, and `first_tier` has the cheap tier's, which are tested.

    `detectable` is the weekly test's minimum detectable fall in the pass rate, at 80% power. `ended_alert` is the
    latest alert whose change lay in these two weeks, and has since recovered or been accepted.
    """

    rubric: str
    window: RateWindow
    segment: str | None = None
    state: Literal["ok", "drift", "insufficient_data"] = "insufficient_data"
    previous: float | None = None
    current: float | None = None
    cause: Cause | None = None
    detectable: float | None = None
    alert: str | None = None
    change: RateChange | None = None
    waiting: int = 0
    first_tier: dict[str, float | None] | None = None
    ended_alert: Alert | None = None

    def record(self) -> dict[str, Any]:
        """Returns the form that `--json` prints."""
        ended = self.ended_alert and self.ended_alert.record()
        return vars(self) | {"window": self.window.record(), "instrument": "first_tier", "ended_alert": ended}


def compare_weeks(
    connection: Connection,
    settings: Drift,
    rubrics: Collection[str],
    at: float,
    overall_only: bool = False,
    known_rates: KnownRates | None = None,
) -> Iterator[WeekOverWeek]:
    until = hour_rounded_up(max(at, 0))
    extents = rollups.extents(connection, until - DAYS * DAY, until)
    for rubric in sorted({*rubrics, *extents}):
        if rubric in extents:
            history = load_history(connection, extents[rubric][0].evaluator_version, until, overall_only)
            known_then = [
                replace(alert, ending=None, settled_at=None) if (alert.settled_at or 0) > at else alert
                for alert in alerts.of_changes(connection, rubric, until - LONG_DAYS * DAY)
                if alert.change and alert.change.began_at < at
            ]
            yield from _of_rubric(connection, history, known_then, settings, len(extents), known_rates)
        else:
            backlog = unjudged.by_hour(connection, until - 2 * WEEK, until, rubric)
            yield WeekOverWeek(
                rubric, RateWindow.last(WEEK, until), waiting=sum(each.waiting.traces for each in backlog)
            )


def _of_rubric(
    connection: Connection,
    history: History,
    known: Sequence[Alert],
    settings: Drift,
    rubrics: int,
    rates: KnownRates | None,
) -> Iterator[WeekOverWeek]:
    rubric, ended = history.evaluator_version.rubric, [alert for alert in known if alert.ending]
    firing = {alert.change.segment: alert for alert in reversed(known) if alert.change and not alert.ending}
    recent = [alert for alert in ended if (alert.settled_at or 0) > history.until - 2 * WEEK]
    over = {alert.change.segment: alert for alert in reversed(recent) if alert.change}
    days = without_known_changes(history, ended)
    variation, week = ordinary_variance(history, known, settings), TESTS["week"]
    findings = run_drift_tests(history.series, days, variation, settings, rubrics)
    weeks = drift.compare(history.days, week.current, week.baseline, variation)
    detectable = (findings.fall_limits["week"] + POWER_Z) * weeks.error
    reported, windows = ReportedRates(connection, history.evaluator_version, rates), weeks_ending(history.until)
    this_week = reported.estimate(windows[1], None)
    response = this_week.overturns.response if this_week and this_week.overturns else 1
    overall_change = None
    for index, series in enumerate(history.series):
        previous, current = (history.days[WEIGHT, index] @ window > 0.5 for window in (week.baseline, week.current))
        alert = firing.get(segment_name(series))
        if index and not alert and not (is_tested(series) and (previous or current or history.waiting[series])):
            continue
        change = alert.change if alert else None
        if not change and (test := next((test for test in TESTS if abs(findings.excess[test][index]) > 1), None)):
            change = describe(history, days, index, test, findings.results[test], variation)
            # A segment that moved the same way as the overall rate is given the same cause.
            if overall_change and overall_change.size * change.size > 0:
                change = replace(change, cause=overall_change.cause)
            else:
                change = explain(history, ended, change, control_set.moves(connection, rubric, change, history.until))
            change = reported.restate(change)
        overall_change = overall_change if index else change
        smallest_fall = float(detectable[index]) / response if weeks.enough[index] else None
        before, after = (reported.pass_rate(window, segment_name(series)) for window in windows)
        tested = {
            "previous": float(weeks.previous[index]) if previous else None,
            "current": float(weeks.current[index]) if current else None,
        }
        yield WeekOverWeek(
            rubric,
            windows[1],
            segment_name(series),
            "drift" if change else "ok" if smallest_fall and smallest_fall <= _MAX_DETECTABLE else "insufficient_data",
            before.value if before else None,
            after.value if after else None,
            change.cause if change else None,
            smallest_fall and min(smallest_fall, 1),
            alert.id if alert else None,
            change,
            history.waiting[series],
            tested,
            over.get(segment_name(series)),
        )
