"""Sinks for alerts. Each payload is a `judgecore.alert.Notice` as JSON."""

from exporters.alerts.alertmanager import Alertmanager
from exporters.alerts.webhook import Webhook
from exporters.sink import Sink
from judgecore.settings.alerts import AlertSink


def alert_sink(settings: AlertSink) -> Sink:
    if settings.type == "webhook":
        return Webhook(settings)
    if settings.type == "alertmanager":
        return Alertmanager(settings)
    # apprise takes long to import.
    from exporters.alerts.chat import Chat

    return Chat(settings)
