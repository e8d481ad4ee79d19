"""Moves items from the outbox to a sink, at least once."""

import time
from collections.abc import Sequence

from exporters.sink import Refused, Sink, SinkDown
from judgecore.retry import backoff_seconds
from judgecore.store import outbox
from judgecore.store.database import Database

_LEASE_SECONDS = 30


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
    outcomes: dict[int, str | None] = {}
    trouble = "sending failed; the log says why"
    try:
        _send(sink, items, outcomes)
    except SinkDown as error:
        trouble = str(error)
        raise
    finally:
        with database.write() as connection:
            outbox.remove(connection, [item_id for item_id, refusal in outcomes.items() if refusal is None])
            if unsent := [item.id for item in items if item.id not in outcomes]:
                outbox.put_back(connection, unsent, trouble)
            for item in items:
                if refusal := outcomes.get(item.id):
                    wait = backoff_seconds(item.refusals + 1, first=2, longest=3600)
                    outbox.refuse(connection, item.id, refusal, time.time() + wait)
    return len(items)


def _send(sink: Sink, items: Sequence[outbox.Queued], outcomes: dict[int, str | None]) -> None:
    """Notes each item's refusal, or None once it is delivered. Halving finds the items that a sink objects to."""
    try:
        refusals = sink.send([item.payload for item in items]) or {}
    except Refused as error:
        if len(items) > 1:
            _send(sink, items[: len(items) // 2], outcomes)
            _send(sink, items[len(items) // 2 :], outcomes)
            return
        refusals = {0: str(error)}
    outcomes.update({item.id: refusals.get(position) for position, item in enumerate(items)})
