"""Raises an alert for each stalled queue, and resolves it when the queue moves. It needs no broker or worker."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from exporters.alerts import alert_sink
from exporters.sink import Refused, SinkDown
from judgecore.alert import Alert
from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.queues import movement
from rubrics.rubric import Rubric
from tracejudge.queries.stalls import STALL_SECONDS, find_stalls
from worker.alerts.alerting import notice, raise_alert, resolve_alert
from worker.alerts.routing import first_recipients

log = logging.getLogger(__name__)

CHECK_EVERY_SECONDS = 10
# After a restart, a clock step or a repair, queues look stuck until their first item has gone through.
_CONFIRM_SECONDS = 45
_KEY_PREFIX = "stalled:"


class StallAlerts:
    def __init__(self, database: Database, settings: Settings, rubrics: Mapping[str, Rubric]) -> None:
        self._database = database
        self._settings = settings
        self._rubrics = rubrics
        # For each alert key, this is the monotonic time since which the alert has disagreed with its queue.
        self._differs_since: dict[str, float] = {}
        self._database_lost_at: float | None = None
        # For each sink name, this is the "database is unavailable" alert that the sink was sent.
        self._database_alerts: dict[str, Alert] = {}

    def check(self) -> None:
        try:
            self._check_queues(time.time())
        except DatabaseUnavailable as error:
            self._announce_lost_database(str(error))
            raise
        self._database_lost_at = None
        for sink, alert in list(self._database_alerts.items()):
            if self._send(sink, replace(alert, ended_at=max(time.time(), alert.started_at), ending="recovered")):
                del self._database_alerts[sink]

    def _check_queues(self, now: float) -> None:
        found = find_stalls(self._database, self._settings, self._rubrics, now)
        stalls = {_KEY_PREFIX + stall.queue: stall for stall in found}
        with self._database.write() as connection:
            movement.record(connection, now)
            opened = {alert.key for alert in alerts.listed(connection) if alert.key.startswith(_KEY_PREFIX)}
            # A process whose settings lack a rubric or sink must not end the alert of one that sees it stalled.
            for key in opened & stalls.keys():
                state.put(connection, key, now)
            unseen = {key for key in opened if abs(now - (state.get(connection, key) or 0)) > 2 * CHECK_EVERY_SECONDS}
        to_open = {key for key, stall in stalls.items() if not stall.has_other_alert} - opened
        monotonic = time.monotonic()
        self._differs_since = {key: self._differs_since.get(key, monotonic) for key in to_open | unseen}
        for key in [key for key, since in self._differs_since.items() if monotonic - since >= _CONFIRM_SECONDS]:
            del self._differs_since[key]
            with self._database.write() as connection:
                if stall := stalls.get(key):
                    log.warning("%s. %s", stall.title, stall.detail)
                    raise_alert(connection, self._settings, key, stall.title, stall.detail, now)
                else:
                    resolve_alert(connection, self._settings, key, now)

    def _announce_lost_database(self, cause: str) -> None:
        """This alert cannot be stored or queued, so it goes straight to the sinks."""
        if self._database_lost_at is None:
            self._database_lost_at = time.monotonic()
        if time.monotonic() - self._database_lost_at >= STALL_SECONDS:
            detail = f"Spans are refused and nothing is judged until it is back. {cause}"
            alert = Alert("database", "operational", "The database is unavailable", detail, time.time())
            for sink in first_recipients(self._settings.alerts, alert, {}):
                if sink.name not in self._database_alerts and self._send(sink.name, alert):
                    self._database_alerts[sink.name] = alert

    def _send(self, sink_name: str, alert: Alert) -> bool:
        [sink] = [sink for sink in self._settings.alerts if sink.name == sink_name]
        with suppress(SinkDown, Refused):
            alert_sink(sink).send([notice(self._settings, alert)])
            return True
        return False
