"""A week against the week before, for each rubric and segment. It changes nothing and calls no model."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection

from judgecore.alert import Alert, Cause, RateChange
from judgecore.settings.alerts import Drift
from judgecore.store import alerts
from judgecore.store.verdicts import control_set, rollups, unjudged
from judgecore.tally import segment_name
from judgecore.times import DAY, HOUR, WEEK
from judgestats import drift
from judgestats.drift import DAYS, TESTS, WEIGHT
from worker.drift.causes import explain
from worker.drift.history import History, load_history
from worker.drift.review import describe, examine, is_watched, like_with_like, ordinary_variance

# A change this many standard errors past the threshold is seen four times in five.
_POWER_Z = 0.84
_BLIND_BEYOND = 0.3


@dataclass(frozen=True)
class WeekOverWeek:
    """The rates are the first tier's. `detectable` is the smallest fall that the weekly test would likely see."""

    rubric: str
    segment: str | None = None
    state: Literal["ok", "drift", "insufficient_data"] = "insufficient_data"
    previous: float | None = None
    current: float | None = None
    cause: Cause | None = None
    detectable: float | None = None
    alert: str | None = None
    change: RateChange | None = None
    waiting: int = 0

    def record(self) -> dict[str, Any]:
        """The public form, as `--json` prints it."""
        return vars(self) | {"instrument": "first_tier"}


def readings(connection: Connection, settings: Drift, rubrics: Collection[str], at: float) -> Iterator[WeekOverWeek]:
    until = math.ceil(max(at, 0) / HOUR) * HOUR
    extents = rollups.extents(connection, until - DAYS * DAY, until)
    for rubric in sorted({*rubrics, *extents}):
        if rubric in extents:
            history = load_history(connection, extents[rubric][0].instrument, until)
            known = [_as_it_stood(alert, at) for alert in alerts.of_changes(connection, rubric, until - DAYS * DAY)]
            begun = [alert for alert in known if alert.change and alert.change.began_at < at]
            yield from _of_rubric(connection, history, begun, settings, len(extents))
        else:
            backlog = unjudged.by_hour(connection, until - 2 * WEEK, until, rubric)
            yield WeekOverWeek(rubric, waiting=sum(each.waiting.traces for each in backlog))


def _as_it_stood(alert: Alert, at: float) -> Alert:
    return replace(alert, ending=None, settled_at=None) if (alert.settled_at or 0) > at else alert


def _of_rubric(
    connection: Connection, history: History, known: Sequence[Alert], settings: Drift, rubrics: int
) -> Iterator[WeekOverWeek]:
    rubric, ended = history.instrument.rubric, [alert for alert in known if alert.ending]
    firing = {alert.change.segment: alert for alert in reversed(known) if alert.change and not alert.ending}
    days = like_with_like(history, ended)
    variation, week = ordinary_variance(history, known, settings), TESTS["week"]
    findings = examine(history.series, days, variation, settings, rubrics)
    weeks = drift.compare(history.days, week.current, week.baseline, variation)
    detectable = (findings.fall_limits["week"] + _POWER_Z) * weeks.error
    whole = None
    for place, series in enumerate(history.series):
        previous, current = (history.days[WEIGHT, place] @ window > 0.5 for window in (week.baseline, week.current))
        alert = firing.get(segment_name(series))
        if place and not alert and not (is_watched(series) and (previous or current or history.waiting[series])):
            continue
        change = alert.change if alert else None
        if not change and (test := next((test for test in TESTS if abs(findings.excess[test][place]) > 1), None)):
            change = describe(history, days, place, test, findings.results[test])
            # What moved the whole also moved its parts.
            if whole and whole.size * change.size > 0:
                change = replace(change, cause=whole.cause)
            else:
                change = explain(history, ended, change, control_set.moves(connection, rubric, change, history.until))
        whole = whole if place else change
        reach = float(detectable[place]) if weeks.enough[place] else None
        yield WeekOverWeek(
            rubric,
            segment_name(series),
            "drift" if change else "ok" if reach and reach <= _BLIND_BEYOND else "insufficient_data",
            float(weeks.previous[place]) if previous else None,
            float(weeks.current[place]) if current else None,
            change.cause if change else None,
            reach and min(reach, 1),
            alert.id if alert else None,
            change,
            history.waiting[series],
        )
