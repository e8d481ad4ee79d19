"""Posts alerts to Prometheus Alertmanager."""

import time
from typing import Any

from exporters.alerts.message import compose, inert
from exporters.alerts.notices import NoticeSink
from exporters.http import Endpoint
from judgecore.alert import Notice
from judgecore.settings.alerts import AlertmanagerSink
from judgecore.times import DAY, timestamp

# Alertmanager resolves an alert this long after it was last sent, which outlasts an outage of tracejudge.
_LIFE_SECONDS = DAY


class Alertmanager(NoticeSink):
    def __init__(self, settings: AlertmanagerSink) -> None:
        self._endpoint = Endpoint(settings.url, settings.headers, settings.certificate)
        self._labels = settings.labels

    def _post(self, notice: Notice) -> None:
        self._endpoint.request("POST", "/api/v2/alerts", json=[self._posted(notice)])

    def check(self) -> str:
        self._endpoint.request("GET", "/api/v2/status")
        return f"Alertmanager answers at {self._endpoint.origin}"

    def _posted(self, notice: Notice) -> dict[str, Any]:
        alert, change, message = notice.alert, notice.alert.change, compose(notice)
        # Labels are the alert's identity, so none of them may change while it is open.
        labels = {
            "alertname": "Tracejudge" + alert.kind.title().replace("_", ""),
            "alert_id": alert.id,
            "severity": "info" if alert.kind == "test" or (change and change.size > 0) else "warning",
            "rubric": alert.rubric,
            "segment": change and change.segment,
            "cause": change and change.cause,
        }
        posted = {
            "labels": {name: inert(value) for name, value in labels.items() if value} | self._labels,
            "annotations": {"summary": message.title, "description": message.body},
            "startsAt": timestamp(alert.started_at),
            "endsAt": timestamp(alert.ended_at or time.time() + _LIFE_SECONDS),
        }
        return posted | {"generatorURL": message.link} if message.link else posted
