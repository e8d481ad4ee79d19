"""Moves items from the outbox to a sink, at least once."""

import logging
import time

from sqlalchemy import Connection

from exporters.delivery.attempt import Attempt
from exporters.delivery.batch_limit import MOST_BATCH_BYTES
from exporters.sink import AmbiguousFailure, OrderedSink, Refused, RequestUnfinished, Sink, SinkDown
from judgecore.errors import DatabaseUnavailable
from judgecore.retry import backoff_seconds
from judgecore.store.database import Database
from judgecore.store.queues import deliveries, outbox
from judgecore.times import DAY, HOUR

log = logging.getLogger(__name__)

_LEASE_SECONDS = 30
# Items wait indefinitely for a sink that is down. These limits apply only to an item that a working sink refuses.
_GIVE_UP_AFTER_REFUSALS = 50
_REFUSED_SECONDS = 3 * DAY
_FAILED_SECONDS = 30 * DAY


def deliver_if_due(database: Database, queue: str, sink: Sink, now: float) -> bool:
    """Delivers a batch if one is due. Returns whether it was full, in which case the next need not wait for items."""
    with database.read() as connection:
        if not outbox.any_due(connection, queue, now - sink.gather_seconds):
            return False
    return deliver_once(database, queue, sink) == sink.batch_size or sink.limit.was_reached


def deliver_once(database: Database, queue: str, sink: Sink) -> int:
    """Tries one batch and returns its size. If it raises SinkDown, the undelivered items stay in the outbox."""
    with database.write() as connection:
        items = _lease(connection, queue, sink, time.time())
    if not items:
        return 0
    attempt, outage = Attempt(sink, items), None
    try:
        attempt.send()
    except SinkDown as error:
        outage = error
        raise
    finally:
        _commit(database, queue, sink, attempt, outage)
    return len(items)


def _commit(database: Database, queue: str, sink: Sink, attempt: Attempt, outage: SinkDown | None) -> None:
    """Records the attempt, retrying through a short database outage so that delivered items are not sent again."""
    deadline = time.monotonic() + _LEASE_SECONDS
    while True:
        try:
            with database.write() as connection:
                _keep_unsent(connection, queue, sink, attempt, outage, time.time())
                _record(connection, queue, attempt, isinstance(sink, OrderedSink), time.time())
            return
        except DatabaseUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _lease(connection: Connection, queue: str, sink: Sink, now: float) -> list[outbox.QueuedDelivery]:
    # An ordered sink gets one item in each request anyway, and needs a large batch to reach past blocked items.
    most_bytes = MOST_BATCH_BYTES if isinstance(sink, OrderedSink) else sink.limit.bytes
    items = outbox.lease(connection, queue, now, now + _LEASE_SECONDS, sink.batch_size, most_bytes, sink.size)
    is_oversized = len(items) == 1 and sink.size(items[0].payload) > most_bytes
    has_room = 0 < len(items) < sink.batch_size
    sink.limit.was_reached = is_oversized or (has_room and outbox.any_due(connection, queue, now))
    first = min((item.created_at for item in items), default=0)
    if items and isinstance(sink, OrderedSink) and outbox.backlog(connection)[queue].oldest_at < first:
        # Another process is still sending earlier items.
        outbox.put_back(connection, [item.id for item in items], None)
        sink.limit.was_reached = False
        return []
    return items


def _keep_unsent(
    connection: Connection, queue: str, sink: Sink, attempt: Attempt, outage: SinkDown | None, now: float
) -> None:
    if not (unsent := attempt.unsent):
        return
    is_too_slow_alone = isinstance(outage, RequestUnfinished) and len(unsent) == 1 and not isinstance(sink, OrderedSink)
    # The whole batch may be at fault, so it moves to the back of the queue.
    due_at = now if isinstance(outage, AmbiguousFailure) or is_too_slow_alone else None
    outbox.put_back(connection, [item.id for item in unsent], str(outage) if outage else None, due_at)
    deliveries.count(connection, queue, "down", int(outage is not None))


def _record(connection: Connection, queue: str, attempt: Attempt, is_ordered: bool, now: float) -> None:
    abandoned = []
    for item, error in attempt.refusals.items():
        retry_seconds = _REFUSED_SECONDS if isinstance(error, Refused) else _FAILED_SECONDS
        if now - item.created_at > retry_seconds and item.refusals >= _GIVE_UP_AFTER_REFUSALS:
            log.error("Giving up on an item that %s has refused for days: %s", queue, error)
            abandoned.append(item.id)
        else:
            retry_at = now + backoff_seconds(item.refusals + 1, first=2, longest=HOUR)
            outbox.refuse(connection, item.id, str(error), min(item.created_at, now) if is_ordered else retry_at)
    for item, payloads in attempt.replacements.items():
        outbox.replace(connection, item.id, payloads)
    outbox.remove(connection, [*attempt.taken, *abandoned])
    deliveries.count(connection, queue, "delivered", len(attempt.taken) - attempt.dropped)
    deliveries.count(connection, queue, "refused", len(attempt.refusals))
    deliveries.count(connection, queue, "dropped", attempt.dropped + len(abandoned))
