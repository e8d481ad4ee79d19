"""The outbox queues that the settings call for, and the sink behind each."""

from exporters.alerts import alert_sink
from exporters.inline import LogForwarder, SpanForwarder
from exporters.sink import Sink
from exporters.verdict_sinks import verdict_sink
from judgecore.settings import Settings
from judgecore.store.outbox import queue_name


def verdict_queues(settings: Settings) -> dict[str, Sink]:
    return {queue_name("export", sink.name): verdict_sink(sink) for sink in settings.export}


def alert_queues(settings: Settings) -> dict[str, Sink]:
    return {queue_name("alerts", sink.name): alert_sink(sink) for sink in settings.alerts}


def forward_queues(settings: Settings) -> dict[str, Sink]:
    queues: dict[str, Sink] = {}
    for sink in settings.inline_sinks:
        queues[queue_name("forward", sink.name)] = SpanForwarder(sink)
        queues[queue_name("forward_logs", sink.name)] = LogForwarder(sink)
    return queues
