"""Sends a test alert straight to each alert sink, without the outbox or a running `serve`."""

from dataclasses import replace
from typing import NamedTuple

from exporters.alerts import alert_sink
from exporters.sink import Refused, SinkDown
from judgecore.alert import Alert
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.alerts import AlertSink
from worker.alerts.alerting import notice

# Alertmanager holds a new alert back for half a minute by default, and drops it if it has ended by then.
_SECONDS_IN_ALERTMANAGER = 300


class SinkTestResult(NamedTuple):
    sink: str
    ok: bool
    detail: str


def send_test_alert(settings: Settings, now: float) -> list[SinkTestResult]:
    if not settings.alerts:
        raise UserError("No alert sink is set up. Add one under `alerts`, such as {type: webhook, url: ...}.")
    return [_send_test(settings, sink, now) for sink in settings.alerts]


def _send_test(settings: Settings, sink: AlertSink, now: float) -> SinkTestResult:
    alert = Alert("test", "test", "Test alert from tracejudge", "Nothing is wrong. Alerts reach you here.", now)
    if sink.type == "alertmanager":
        notifications = [replace(alert, ended_at=now + _SECONDS_IN_ALERTMANAGER)]
    else:
        notifications = [alert, replace(alert, ended_at=now, ending="recovered")]
    try:
        sender = alert_sink(sink)
        for each in notifications:
            sender.send([notice(settings, each)])
    except (SinkDown, Refused, UserError) as error:
        return SinkTestResult(sink.name, False, str(error))
    return SinkTestResult(sink.name, True, "sent")
