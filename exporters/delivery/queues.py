"""Creates a sink and a delivery loop for each outbox queue that the settings call for."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from exporters.alerts import alert_sink
from exporters.delivery.loop import deliver_if_due
from exporters.delivery.orphaned_queues import reconcile_queues
from exporters.inline import LogForwarder, SpanForwarder, release_due
from exporters.sink import Sink
from exporters.verdict_sinks import verdict_sink
from judgecore.settings import Settings
from judgecore.settings.export import OtlpSink
from judgecore.store.database import Database
from judgecore.store.queues.outbox import queue_name

_IDLE_SECONDS = 0.1
# This interval is for work that exists only after a change of settings.
_SLOW_POLL_SECONDS = 10


class DeliveryLoop(NamedTuple):
    """Each loop runs on its own thread, so that a sink that is down delays no other."""

    name: str
    step: Callable[[float], object]
    idle_seconds: float


def verdict_queues(settings: Settings) -> dict[str, Sink]:
    return {queue_name("export", sink.name): verdict_sink(sink) for sink in settings.export}


def alert_queues(settings: Settings) -> dict[str, Sink]:
    return {queue_name("alerts", sink.name): alert_sink(sink) for sink in settings.alerts}


def worker_loops(database: Database, settings: Settings) -> list[DeliveryLoop]:
    """Returns the loops that deliver verdicts and alerts."""
    sinks = verdict_queues(settings) | alert_queues(settings)
    return [_orphaned_queue_loop(database, settings), *_delivery_loops(database, sinks, _IDLE_SECONDS)]


def sampler_loops(database: Database, settings: Settings) -> list[DeliveryLoop]:
    """Returns the loops that forward spans and logs, including those received before `inline` was switched off."""
    loops = [_orphaned_queue_loop(database, settings)]
    for sink in settings.export:
        if isinstance(sink, OtlpSink):
            # Every span passes an in-line sink, so it gets two loops: one sends while the other uses the database.
            for idle_seconds in (_IDLE_SECONDS, _IDLE_SECONDS) if sink.inline else (_SLOW_POLL_SECONDS,):
                loops += _delivery_loops(database, _forwarders(sink), idle_seconds)
    if settings.inline_sinks:
        loops.append(DeliveryLoop("in-line", partial(release_due, database, settings), _IDLE_SECONDS / 2))
    return loops


def _forwarders(sink: OtlpSink) -> dict[str, Sink]:
    return {
        queue_name("forward", sink.name): SpanForwarder(sink),
        queue_name("forward_logs", sink.name): LogForwarder(sink),
    }


def _delivery_loops(database: Database, sinks: Mapping[str, Sink], idle_seconds: float) -> list[DeliveryLoop]:
    return [
        DeliveryLoop(queue, partial(deliver_if_due, database, queue, sink), idle_seconds)
        for queue, sink in sinks.items()
    ]


def _orphaned_queue_loop(database: Database, settings: Settings) -> DeliveryLoop:
    """Also runs the step once now, since no delivery may start while a queue is under another sink's name."""
    reconcile_queues(database, settings, time.time())
    return DeliveryLoop("earlier queues", partial(reconcile_queues, database, settings), _SLOW_POLL_SECONDS)
