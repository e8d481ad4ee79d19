"""The scheduled check. Two at once come to the same alerts, of which the store lets only one through."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from judgecore.alert import Alert, RateChange
from judgecore.settings import Settings
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, traffic_windows
from judgecore.store.verdicts import control_set, rollups, unjudged
from judgecore.store.verdicts.rollups import Extent, hour_of
from judgecore.tally import series_named
from judgecore.times import DAY, HOUR, WEEK
from judgestats.drift import DAYS
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.alerts import measurement
from worker.alerts.alerting import end_alert, start_alert
from worker.drift import alert_text
from worker.drift.causes import explain
from worker.drift.control_set import run, run_weekly
from worker.drift.history import COVERAGE, load_history
from worker.drift.review import new_change, recovered_at

_USUAL_LAG_SECONDS = 300
# A job made this long after its trace is history being loaded, and no part of live traffic.
_BACK_DATED_SECONDS = 3 * HOUR


def check_drift(database: Database, config: Config, now: float) -> None:
    settings = config.settings
    _note_coverage(database, settings, now)
    with database.read() as connection:
        by_rubric = rollups.extents(connection, now - DAYS * DAY, hour_of(now) + HOUR)
        last = {alert.key: alert for alert in reversed(alerts.listed(connection, now - DAYS * DAY))}
        signs = list(measurement.silence(connection, settings.drift, last, now))
    _follow(database, settings, signs, last, now)
    # The judge control set can vouch only for the rubric version that the latest verdicts were made under.
    rubrics = {
        name: rubric
        for name, rubric in config.rubrics.items()
        if name in by_rubric and by_rubric[name][0].instrument.rubric_version == rubric.version
    }
    for name, extents in by_rubric.items():
        with database.read() as connection:
            if (until := _judged_until(connection, extents[0], now)) is None:
                continue
            signs = [
                *measurement.unscored(connection, extents, last, until, now),
                *measurement.audit(connection, settings.drift, extents[0].instrument, now),
            ]
        _follow(database, settings, signs, last, now)
        _check_rubric(database, settings, extents[0], rubrics.get(name), len(by_rubric), until, now)
    for rubric in rubrics.values():
        run_weekly(database, settings, rubric, now)


def _note_coverage(database: Database, settings: Settings, now: float) -> None:
    """Weights make up for any sampling rate but zero, and for an upstream sampler only as it is configured."""
    sampling = settings.sampling
    unseen = [
        (rule.when, rule.rate == 0, rule.failed_tools == 0)
        for rule in sampling.rules
        if 0 in (rule.rate, rule.failed_tools)
    ]
    described = repr((sampling.successes == 0, sampling.failed_tools == 0, unseen, sampling.upstream))
    digest = hashlib.blake2b(described.encode(), digest_size=8).hexdigest()
    with database.read() as connection:
        noted = state.get(connection, COVERAGE)
    if not noted or noted["digest"] != digest:
        with database.write() as connection:
            state.put(connection, COVERAGE, {"digest": digest, "since": now if noted else 0})


def _follow(
    database: Database,
    settings: Settings,
    signs: Sequence[measurement.MeasurementProblem],
    last: Mapping[str, Alert],
    now: float,
) -> None:
    for alert, firing in signs:
        is_open = alert.key in last and not last[alert.key].ending
        if firing != is_open:
            with database.write() as connection:
                if firing:
                    start_alert(connection, settings, alert)
                else:
                    end_alert(connection, settings, last[alert.key], "recovered", now)


def _judged_until(connection: Connection, extent: Extent, now: float) -> int | None:
    """The hour up to which the verdicts stand for the traffic, or None while history is being loaded."""
    instrument, too_many = extent.instrument, 10 * buffer.undecided(connection)
    # The first comparison nearly always spares the second, which reads many rows.
    if too_many > extent.verdicts and too_many > traffic_windows.received_since(connection, now - DAYS * DAY):
        return None
    stragglers = int(rollups.overall(connection, instrument, now - DAY, now).verdicts / 100)
    traced_at, queued_at = unjudged.oldest(connection, instrument.rubric, now - DAYS * DAY, stragglers) or (now, now)
    if queued_at - traced_at > _BACK_DATED_SECONDS:
        return None
    return hour_of(now) + HOUR if traced_at > now - _USUAL_LAG_SECONDS else hour_of(traced_at)


def _check_rubric(
    database: Database, settings: Settings, extent: Extent, rubric: Rubric | None, rubrics: int, until: int, now: float
) -> None:
    instrument = extent.instrument
    name = f"drift.checked.{instrument.rubric}"
    with database.read() as connection:
        known = alerts.of_changes(connection, instrument.rubric, now - DAYS * DAY)
        # The thresholds allow for a look an hour. More are taken only for back-dated verdicts, or 2% more in all.
        in_past_hours = rollups.overall(connection, instrument, until - DAYS * DAY, until - HOUR).verdicts
        endings = [alert.ending for alert in known]
        seen = [*instrument, until, in_past_hours, int(50 * math.log(extent.verdicts)), endings]
        if state.get(connection, name) == seen:
            return
        history = load_history(connection, instrument, until)
        over = {
            alert.id: at for alert in known if not alert.ending and (at := recovered_at(history, alert, settings.drift))
        }
        change = None if over else new_change(history, known, settings.drift, rubrics)
    if change:
        if rubric and not run(database, settings, rubric, now, frozen_before=change.began_at):
            return
        with database.read() as connection:
            rejudged = control_set.moves(connection, instrument.rubric, change, now)
            change = explain(history, known, change, rejudged)
            # The history ends where the backlog begins, so most of what waits comes after it.
            backlog = unjudged.by_hour(connection, until, None, instrument.rubric)
            series = series_named(change.segment)
            later = sum(more.traces for name, _, more in unjudged.for_instrument(backlog, instrument) if name == series)
            change = replace(change, waiting=change.waiting + later)
            alert = _alert(connection, instrument.rubric, change, known, now)
    with database.write() as connection:
        for each in known:
            if each.id in over:
                end_alert(connection, settings, each, "recovered", now, over[each.id])
            elif not each.ending and each.change and each.change.size > 0 and now - each.started_at > WEEK:
                # Nobody need act on a rise that has held for a week.
                end_alert(connection, settings, each, "accepted", now)
        if change:
            start_alert(connection, settings, alert)
        state.put(connection, name, seen)


def _alert(connection: Connection, rubric: str, change: RateChange, known: Sequence[Alert], now: float) -> Alert:
    # scikit-learn takes a second to import, and is seldom needed.
    from worker.drift.themes import themes_of

    themes, examples = themes_of(connection, rubric, change, hour_of(now) + HOUR)
    # Named after the alert before it, so that two schedulers which find it at once name it alike.
    key = f"drift/{rubric}/after/{known[0].id if known else ''}"
    title, detail = alert_text.title(rubric, change), alert_text.detail(change)
    return Alert(key, "drift", title, detail, now, rubric, replace(change, themes=themes), examples)
