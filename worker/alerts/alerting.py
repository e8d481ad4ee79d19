"""Starts and ends alerts. Each notification is queued in the same transaction, so none is lost or doubled."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import orjson
from sqlalchemy import Connection

from judgecore.alert import Alert, AlertEnding, Notice
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.alerts import AlertSink
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.queues import outbox
from judgecore.times import HOUR
from worker.alerts.routing import recipients, routed

# Alertmanager asks clients to go on sending a resolved alert for this long.
_REPEAT_RESOLVED_SECONDS = 300


class AlertAlreadyEnded(UserError):
    pass


def raise_alert(connection: Connection, settings: Settings, key: str, title: str, detail: str, now: float) -> None:
    """Starts an operational alert, unless an alert with this key is already open."""
    start_alert(connection, settings, Alert(key, "operational", title, detail, now))


def resolve_alert(connection: Connection, settings: Settings, key: str, now: float) -> None:
    """Does nothing unless an alert with this key is open."""
    if alert := alerts.open_with_key(connection, key):
        end_alert(connection, settings, alert, "recovered", now)


def accept_alert(connection: Connection, settings: Settings, alert_id: str, now: float) -> Alert:
    """Ends an alert about a rate or about traffic, and takes the present state as the new normal."""
    alert = alerts.get(connection, alert_id)
    if alert is None:
        raise UserError(f"There is no alert {alert_id!r}. `tracejudge alerts list` shows the open ones.")
    if alert.ending:
        raise AlertAlreadyEnded(f"Alert {alert_id} has already ended.")
    if alert.kind in ("operational", "audit"):
        raise UserError(f"Alert {alert_id} cannot be accepted: it ends when its cause does. {alert.detail}")
    return end_alert(connection, settings, alert, "accepted", now)


def start_alert(connection: Connection, settings: Settings, alert: Alert) -> None:
    alert = routed(connection, settings.alerts, alert)
    if alerts.start(connection, alert):
        _queue(connection, settings, settings.alerts, [alert], alert.started_at)


def end_alert(connection: Connection, settings: Settings, alert: Alert, ending: AlertEnding, now: float) -> Alert:
    ended = replace(alert, ending=ending, ended_at=max(now, alert.started_at), settled_at=alert.settled_at or now)
    if alerts.end(connection, ended):
        _queue(connection, settings, settings.alerts, [ended], now)
    return ended


def repeat_firing(database: Database, settings: Settings, now: float) -> None:
    """Sends the firing alerts to Alertmanager again, because it keeps them in memory only and lets them expire."""
    sinks = [sink for sink in settings.alerts if sink.type == "alertmanager"]
    if not sinks:
        return
    with database.write() as connection:
        # Skip a sink with a recent unsent item, or an outage would add a copy a minute. An older item may be stuck.
        busy = outbox.added_to_since(connection, now - HOUR)
        idle = [sink for sink in sinks if outbox.queue_name("alerts", sink.name) not in busy]
        listed = alerts.listed(connection, ended_since=now - _REPEAT_RESOLVED_SECONDS)
        _queue(connection, settings, idle, alerts.with_examples(connection, listed), now)


def notice(settings: Settings, alert: Alert) -> bytes:
    """Returns the notification payload that alert sinks take."""
    console = settings.console_url.rstrip("/") if settings.console_url else None
    if not console and (address := settings.listen.console):
        host = "localhost" if address.host in ("0.0.0.0", "::") else address.host
        console = f"{'https' if settings.listen.tls else 'http'}://{address._replace(host=host)}"
    return orjson.dumps(Notice(alert, console))


def _queue(
    connection: Connection, settings: Settings, sinks: Sequence[AlertSink], notified: Iterable[Alert], now: float
) -> None:
    for alert in notified:
        queues = [outbox.queue_name("alerts", sink.name) for sink in recipients(sinks, alert)]
        outbox.add(connection, queues, [outbox.OutboxItem(notice(settings, alert))], now)
