"""Alerts on a failure mode that is new in the traffic, or that has returned since it was resolved."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.alert import Alert, AlertEnding, AlertKind, Theme
from judgecore.failure_mode import FailureMode
from judgecore.settings import Settings
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.failures import modes, sums
from judgecore.store.failures.sums import FailureScope
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import FAILED_TOOL, OVERALL, TIME_OF_DAY, values_by_name
from judgecore.times import DAY, HOUR, WEEK, hour_rounded_up
from judgecore.wording import counted
from judgestats.counts import critical_z, z_above
from worker.alerts.alerting import end_alert, start_alert
from worker.alerts.themes import examples_of
from worker.reporting.mode_counts import ModeCounts, z_of_novelty

_KIND: AlertKind = "failure_mode"
# These alerts have this part of `drift.false_alerts_per_year`.
BUDGET_SHARE = 0.2
# Hourly tests of overlapping windows raise as many false alerts as this many independent tests a day.
_TESTS_A_DAY = 12
_WINDOWS = (DAY, 3 * DAY, WEEK)
_BASELINE_SECONDS = 2 * WEEK
# A mode matters from this share of the failures. A few failures are always sorted into a mode by mistake.
_LEAST_SHARE = 0.03
_FEWEST_FAILURES = 5
_NEW_RATIO = 3
# An alert is routed by the segment values that have this share of the mode's failures.
_ROUTED_SHARE = 0.1

# This gives the counts of the hours from one time up to another.
CountsBetween = Callable[[float, float], ModeCounts]


class ModeFinding(NamedTuple):
    """The mode stands out in the hours from `since` on."""

    mode: FailureMode
    since: float


def find_alarming_modes(
    catalogue: Sequence[FailureMode], alerted: Collection[int], counts: CountsBetween, until: float, per_year: float
) -> list[ModeFinding]:
    """Tests one rubric's hours up to `until`, with `per_year` false alerts. `alerted` modes have had a recent alert."""
    young = [mode for mode in catalogue if mode.state == "open" and until - mode.created_at <= WEEK]
    new = [mode for mode in young if not mode.initial and mode.id not in alerted]
    watched = new + [mode for mode in catalogue if mode.state == "resolved"]
    found = []
    for mode in watched:
        threshold = critical_z(per_year / 365 / _TESTS_A_DAY / len(watched))
        first_hour = hour_rounded_up(mode.resolved_at or 0)
        starts = [max(until - length, first_hour) for length in _WINDOWS if first_hour < until]
        if since := next((since for since in starts if _z_of_alarm(mode, counts, since, until) > threshold), None):
            found.append(ModeFinding(mode, since))
    return found


def _z_of_alarm(mode: FailureMode, counts: CountsBetween, since: float, until: float) -> float:
    current = counts(since, until)
    if not current.is_testable or current.share_of_failures(mode.id) < _LEAST_SHARE:
        return 0
    if (own := current.count([mode.id])).events < _FEWEST_FAILURES:
        return 0
    if mode.resolved_at:
        return _z_above_least_share(mode, current)
    before = counts(since - _BASELINE_SECONDS, since)
    is_new = before.is_testable and own.rate >= _NEW_RATIO * before.count([mode.id]).rate
    return z_of_novelty(mode.id, before, current) if is_new else 0


def _z_above_least_share(mode: FailureMode, counts: ModeCounts) -> float:
    return z_above(counts.count([mode.id]), _LEAST_SHARE * counts.steady.failed / counts.steady.weight)


def check_failure_modes(
    database: Database, settings: Settings, extent: Extent, rubrics: int, until: int, now: float
) -> None:
    """Starts and ends one rubric's alerts. `until` is the hour up to which its traffic has been judged."""
    rubric = extent.evaluator_version.rubric
    name = f"failure_modes.checked.{rubric}"
    with database.read() as connection:
        catalogue = modes.catalogue(connection, rubric)
        # The threshold assumes one test an hour. It runs sooner only if a mode changed or the verdicts grew by 2%.
        inputs = [until, extent.growth_step, [[mode.id, mode.changed_at] for mode in catalogue]]
        if state.get(connection, name) == inputs:
            return
        scope = FailureScope(rollups.sharing_cheap_tier(connection, extent.evaluator_version), until - DAY, until, {})
        counts = cache(lambda since, end: ModeCounts.read(connection, scope._replace(since=since, until=end)))
        by_key = {_key(mode): mode for mode in catalogue}
        known = [each for each in alerts.listed(connection, now - WEEK) if (each.kind, each.rubric) == (_KIND, rubric)]
        endings = [(each, _ending(each, by_key.get(each.key), counts, until)) for each in known if not each.ending]
        alerted = {by_key[each.key].id for each in known if each.key in by_key}
        per_year = settings.drift.false_alerts_per_year * BUDGET_SHARE / rubrics
        started = [
            (mode, _alert(connection, mode, scope._replace(since=since), counts, now))
            for mode, since in find_alarming_modes(catalogue, alerted, counts, until, per_year)
        ]
    with database.write() as connection:
        for alert, ending in endings:
            if ending:
                end_alert(connection, settings, alert, ending, now)
        modes.lock(connection)
        for mode, alert in started:
            # Someone may have ignored or merged the mode while it was being tested.
            if mode in modes.catalogue(connection, rubric):
                modes.set_state(connection, mode.id, "open", now)
                start_alert(connection, settings, alert)
        state.put(connection, name, inputs)


def _key(mode: FailureMode) -> str:
    return f"failure_mode/{mode.id}"


def _ending(alert: Alert, mode: FailureMode | None, counts: CountsBetween, until: float) -> AlertEnding | None:
    """After a week, a mode that still matters is no longer news, and stays in the list of failures like any other."""
    if mode is None or mode.state != "open":
        return "recovered" if mode and mode.state == "resolved" else "accepted"
    for length in _WINDOWS[:2]:
        recent = counts(until - length, until)
        is_known = until - length >= alert.started_at and recent.is_testable
        if is_known and (recent.steady.failed < 0.5 or _z_above_least_share(mode, recent) < -critical_z(0.05)):
            return "recovered"
    if until - alert.started_at < WEEK:
        return None
    return "recovered" if recent.is_testable and recent.share_of_failures(mode.id) < _LEAST_SHARE else "accepted"


def _alert(connection: Connection, mode: FailureMode, scope: FailureScope, counts: CountsBetween, now: float) -> Alert:
    current, before = counts(scope.since, scope.until), counts(scope.since - _BASELINE_SECONDS, scope.since)
    theme = Theme(mode.name, before.share_of_failures(mode.id), current.share_of_failures(mode.id), mode.id)
    what = "A resolved failure mode has returned" if mode.resolved_at else "New failure mode"
    own, hours = current.by_mode[mode.id], round((scope.until - scope.since) / HOUR)
    hit = sums.users_by_mode(connection, scope).get(mode.id)
    users = f", from {counted(hit, 'user')}" if hit else ""
    detail = (
        f"{mode.definition} It made up {theme.current:.0%} of the failures in the last "
        f"{counted(hours, 'hour')}, with {own.failures:,} in the judged sample{users}. "
        f"`tracejudge verdicts --mode {mode.id}` lists them. Resolving or ignoring the mode ends this alert."
    )
    alert = Alert(_key(mode), _KIND, f"{what} in {mode.rubric}: {mode.name}", detail, now, mode.rubric)
    examples = tuple(examples_of(connection, scope, "current", mode.id, mode.name))
    return replace(alert, themes=(theme,), examples=examples, segments=_segments_of(connection, mode, scope))


def _segments_of(connection: Connection, mode: FailureMode, scope: FailureScope) -> dict[str, tuple[str, ...]]:
    weights = sums.by_series(connection, scope)[mode.id]
    large = (series for series, (weight, _) in weights.items() if weight >= _ROUTED_SHARE * weights[OVERALL][0])
    return values_by_name(series for series in large if series[0] not in (OVERALL[0], FAILED_TOOL, TIME_OF_DAY))
