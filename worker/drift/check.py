"""The scheduled drift check: it tests each rubric's verdicts, and starts and ends alerts.

Two checks that run at once arrive at the same alert keys, and the store keeps only one alert for a key.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from judgecore.alert import Alert, RateChange
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.queues import jobs
from judgecore.store.verdicts import control_set, unjudged
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import series_named
from judgecore.times import DAY, HOUR, WEEK, hour_of
from judgestats.drift import DAYS, LONG_DAYS
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.alerts import measurement
from worker.alerts.alerting import end_alert, start_alert
from worker.alerts.failure_modes import check_failure_modes
from worker.alerts.themes import themes_of_change
from worker.alerts.variants import check_variants, is_due_to_variants
from worker.drift import alert_text
from worker.drift.affected_segments import affected_segments
from worker.drift.bursts import update_bursts
from worker.drift.causes import explain
from worker.drift.control_set import judge_control_set, judge_control_set_weekly
from worker.drift.detection import new_change, recovered_at
from worker.drift.headline import ReportedRates
from worker.drift.history import load_history, record_sampling_coverage
from worker.failures.job import sort_failures

_USUAL_LAG_SECONDS = 300
# A job that was queued this long after its trace began comes from an import of old traces.
_BACK_DATED_SECONDS = 3 * HOUR


def check_drift(database: Database, config: Config, now: float) -> None:
    settings = config.settings
    record_sampling_coverage(database, settings, now)
    update_bursts(database, now)
    with database.read() as connection:
        by_rubric = rollups.extents(connection, now - DAYS * DAY, hour_of(now) + HOUR)
        last = {alert.key: alert for alert in reversed(alerts.listed(connection, now - DAYS * DAY))}
        silences = list(measurement.no_traffic(connection, settings.drift, last, now))

    def update_alerts(problems: Sequence[measurement.MeasurementProblem]) -> None:
        for alert, firing in problems:
            if firing != (alert.key in last and not last[alert.key].ending):
                with database.write() as connection:
                    if firing:
                        start_alert(connection, settings, alert)
                    else:
                        end_alert(connection, settings, last[alert.key], "recovered", now)

    update_alerts(silences)
    # The judge control set can vouch only for the rubric version that the latest verdicts were made under.
    rubrics = {
        name: rubric
        for name, rubric in config.rubrics.items()
        if name in by_rubric and by_rubric[name][0].evaluator_version.rubric_version == rubric.version
    }
    for name, extents in by_rubric.items():
        with database.read() as connection:
            if (until := _judged_until(connection, extents[0], now)) is None:
                continue
            problems = [
                *measurement.unscored(connection, extents, last, until, now),
                *measurement.audit(connection, settings.drift, extents[0].evaluator_version, now),
            ]
        update_alerts(problems)
        check_variants(database, settings, extents[0], len(by_rubric), now)
        _check_rubric(database, config, extents[0], rubrics.get(name), len(by_rubric), until, now)
        check_failure_modes(database, settings, extents[0], len(by_rubric), until, now)
    for rubric in rubrics.values():
        judge_control_set_weekly(database, settings, rubric, now)


def _judged_until(connection: Connection, extent: Extent, now: float) -> int | None:
    """Returns the hour up to which the traffic has been judged, or None while old traces are being imported."""
    evaluator, too_many = extent.evaluator_version, 10 * buffer.undecided(connection)
    # An import is under way if undecided traces exceed a tenth of all. The cheap comparison usually settles it.
    if too_many > extent.verdicts and too_many > traffic_windows.received_since(connection, now - DAYS * DAY):
        return None
    # A few stuck traces, up to 1% of a day's verdicts, must not hold back the tests.
    stragglers = int(rollups.overall(connection, evaluator, now - DAY, now).verdicts / 100)
    traced_at, queued_at = unjudged.oldest(connection, evaluator.rubric, now - DAYS * DAY, stragglers) or (now, now)
    if queued_at - traced_at > _BACK_DATED_SECONDS:
        return None
    return hour_of(now) + HOUR if traced_at > now - _USUAL_LAG_SECONDS else hour_of(traced_at)


def _are_reviews_arriving(connection: Connection, extent: Extent, now: float) -> bool:
    """An alert's rates are fixed when it starts, so it waits a few minutes for a backlog of strong verdicts."""
    waiting, oldest_at, _ = jobs.escalation_backlog(connection, extent.evaluator_version.rubric)
    return waiting > extent.verdicts / 100 and (oldest_at or 0) > now - _USUAL_LAG_SECONDS


def _check_rubric(
    database: Database, config: Config, extent: Extent, rubric: Rubric | None, rubrics: int, until: int, now: float
) -> None:
    settings, evaluator = config.settings, extent.evaluator_version
    name = f"drift.checked.{evaluator.rubric}"
    with database.read() as connection:
        known = alerts.of_changes(connection, evaluator.rubric, now - LONG_DAYS * DAY)
        # The thresholds assume one test an hour, and testing more often would raise more false alerts. So it runs
        # again sooner only if an alert changed, verdicts arrived for past hours, or their total grew by 2%.
        in_past_hours = rollups.overall(connection, evaluator, until - DAYS * DAY, until - HOUR).verdicts
        endings = [alert.ending for alert in known]
        inputs = [*evaluator, until, in_past_hours, extent.growth_step, endings]
        if state.get(connection, name) == inputs:
            return
        history = load_history(connection, evaluator, until)
        recovered = {
            alert.id: at for alert in known if not alert.ending and (at := recovered_at(history, alert, settings.drift))
        }
        is_explained = partial(is_due_to_variants, connection, evaluator)
        change = None if recovered else new_change(history, known, settings.drift, rubrics, is_explained)
        if change and _are_reviews_arriving(connection, extent, now):
            return
    if change:
        if rubric and not judge_control_set(database, settings, rubric, now, frozen_before=change.began_at):
            return
        if rubric:
            # The alert's themes are fixed when it starts, so the latest failures are sorted first.
            sort_failures(database, config, now, at_once=True, rubric=rubric)
        with database.read() as connection:
            change = explain(history, known, change, control_set.moves(connection, evaluator.rubric, change, now))
            # The history ends where the backlog begins, so most waiting traces have yet to be counted.
            backlog = unjudged.by_hour(connection, until, None, evaluator.rubric)
            series = series_named(change.segment)
            later = sum(more.traces for name, _, more in unjudged.for_evaluator(backlog, evaluator) if name == series)
            change = replace(change, waiting=change.waiting + later)
            change = ReportedRates(connection, history.evaluator_version).restate(change)
            alert = _alert(connection, evaluator.rubric, change, known, now)
            alert = replace(alert, segments=affected_segments(connection, history, change, settings.drift))
    with database.write() as connection:
        for each in known:
            if each.id in recovered:
                end_alert(connection, settings, replace(each, settled_at=recovered[each.id]), "recovered", now)
            elif not each.ending and each.change and each.change.size > 0 and now - each.started_at > WEEK:
                # A rise that has lasted a week needs no action, so it becomes the new normal.
                end_alert(connection, settings, each, "accepted", now)
        if change:
            start_alert(connection, settings, alert)
        state.put(connection, name, inputs)


def _alert(connection: Connection, rubric: str, change: RateChange, known: Sequence[Alert], now: float) -> Alert:
    themes, examples = themes_of_change(connection, rubric, change, hour_of(now) + HOUR)
    # The key comes from the previous alert, so that two checks which find the change at once give it the same key.
    key = f"drift/{rubric}/after/{known[0].id if known else ''}"
    title, detail = alert_text.title(rubric, change), alert_text.detail(change)
    return Alert(key, "drift", title, detail, now, rubric, replace(change, themes=themes), examples)
