"""Moves items from the outbox to a sink, at least once."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from exporters.sink import Dropped, Refused, Sink, SinkDown
from judgecore.logs import Occasionally
from judgecore.retry import backoff_seconds
from judgecore.store import deliveries, outbox
from judgecore.store.database import Database

log = logging.getLogger(__name__)
_drops = Occasionally(log)

_LEASE_SECONDS = 30
# A sink that is down is waited for without end. This bounds only an item that a working sink keeps refusing.
_GIVE_UP_AFTER_SECONDS = 3 * 86400
_GIVE_UP_AFTER_REFUSALS = 50


@dataclass
class _Attempt:
    taken: list[int] = field(default_factory=list)
    refusals: dict[int, str] = field(default_factory=dict)
    dropped: int = 0
    trouble: str = "sending failed; the log says why"


def deliver_once(database: Database, queue: str, sink: Sink) -> int:
    """Tries one batch and returns its size. Raises SinkDown, having kept the items that did not go."""
    with database.read() as connection:
        if not outbox.any_due(connection, queue, time.time()):
            return 0
    with database.write() as connection:
        now = time.time()
        items = outbox.lease(connection, queue, now, now + _LEASE_SECONDS, sink.batch_size)
    if not items:
        return 0
    attempt = _Attempt()
    try:
        _send(sink, items, attempt)
    except SinkDown as error:
        attempt.trouble = str(error)
        raise
    finally:
        with database.write() as connection:
            _record(connection, queue, items, attempt, time.time())
    return len(items)


def _send(sink: Sink, items: Sequence[outbox.Queued], attempt: _Attempt) -> None:
    try:
        refusals = sink.send([item.payload for item in items]) or {}
    except Dropped as error:
        _drops.warning(str(error))
        attempt.dropped += min(error.items, len(items))
        refusals = {}
    except Refused as error:
        if len(items) > 1:
            _send(sink, items[: len(items) // 2], attempt)
            _send(sink, items[len(items) // 2 :], attempt)
            return
        refusals = {0: str(error)}
    attempt.refusals |= {items[position].id: reason for position, reason in refusals.items()}
    attempt.taken += [item.id for position, item in enumerate(items) if position not in refusals]


def _record(connection: Connection, queue: str, items: Sequence[outbox.Queued], attempt: _Attempt, now: float) -> None:
    abandoned = []
    for item in items:
        if (reason := attempt.refusals.get(item.id)) is None:
            continue
        if now - item.created_at > _GIVE_UP_AFTER_SECONDS and item.refusals >= _GIVE_UP_AFTER_REFUSALS:
            log.error("Giving up on an item that %s has refused for days: %s", queue, reason)
            abandoned.append(item.id)
        else:
            outbox.refuse(connection, item.id, reason, now + backoff_seconds(item.refusals + 1, first=2, longest=3600))
    outbox.remove(connection, attempt.taken + abandoned)
    if unsent := {item.id for item in items}.difference(attempt.taken, attempt.refusals):
        outbox.put_back(connection, unsent, attempt.trouble)
        deliveries.count(connection, queue, "down")
    deliveries.count(connection, queue, "delivered", len(attempt.taken) - attempt.dropped)
    deliveries.count(connection, queue, "refused", len(attempt.refusals))
    deliveries.count(connection, queue, "dropped", attempt.dropped + len(abandoned))
