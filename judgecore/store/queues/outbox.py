"""The queue of deliveries to sinks, with a row for each item and sink."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    case,
    delete,
    func,
    select,
    update,
)

from judgecore.store.sql import AnyText, RowId, among, any_row, insert_rows, metadata

outbox = Table(
    "outbox",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("sink", Text, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("refusals", Integer, nullable=False),
    Column("error", AnyText),
    Column("trace_id", Text),
    Column("payload", LargeBinary, nullable=False),
    Index(None, "sink", "due_at"),
    sqlite_autoincrement=True,
)


class OutboxItem(NamedTuple):
    """`trace_id` lets erasure find what is still queued about a trace."""

    payload: bytes
    trace_id: str | None = None


class QueuedDelivery(NamedTuple):
    id: int
    created_at: float
    refusals: int
    payload: bytes


class OutboxBacklog(NamedTuple):
    items: int
    oldest_at: float
    error: str | None


def queue_name(section: Literal["export", "alerts", "forward", "forward_logs"], sink_name: str) -> str:
    return f"{section}.{sink_name}"


def add(connection: Connection, queues: Iterable[str], items: Sequence[OutboxItem], now: float) -> None:
    rows = [(*item, queue, now, now, 0) for queue in queues for item in items]
    insert_rows(connection, outbox, rows, names=(*OutboxItem._fields, "sink", "due_at", "created_at", "refusals"))


def any_due(connection: Connection, queue: str, now: float) -> bool:
    return any_row(connection, outbox.c.sink == queue, outbox.c.due_at <= now)


def lease(
    connection: Connection,
    queue: str,
    now: float,
    until: float,
    limit: int,
    most_bytes: float = math.inf,
    size: Callable[[bytes], int] = len,
) -> list[QueuedDelivery]:
    """Hides due items from other processes until `until`, and returns them oldest first.

    Their payloads' `size` adds up to `most_bytes` at most, but the first is taken however large it is.
    """
    due = select(outbox.c.id, func.length(outbox.c.payload)).where(outbox.c.sink == queue, outbox.c.due_at <= now)
    due = due.order_by(outbox.c.due_at, outbox.c.id).limit(limit).with_for_update(skip_locked=True)
    # The stored sizes bound what is read. A compressed payload's full size is known only once it has been read.
    ids = _within(most_bytes, dict(connection.execute(due).all()))
    rows = select(*(outbox.c[name] for name in QueuedDelivery._fields)).where(among(connection, outbox.c.id, ids))
    found = {row.id: QueuedDelivery(*row) for row in connection.execute(rows)}
    ids = _within(most_bytes, {item_id: size(found[item_id].payload) for item_id in ids})
    connection.execute(update(outbox).where(among(connection, outbox.c.id, ids)).values(due_at=until))
    return [found[item_id] for item_id in sorted(ids)]


def _within(most_bytes: float, sizes: Mapping[int, int]) -> list[int]:
    fitting = sum(total <= most_bytes for total in accumulate(sizes.values()))
    return list(sizes)[: max(fitting, 1)]


def replace(connection: Connection, item_id: int, payloads: Sequence[bytes]) -> None:
    """Puts the payloads at the head of the item's queue in its place, unless it has been erased meanwhile."""
    removal = delete(outbox).where(outbox.c.id == item_id)
    if old := connection.execute(removal.returning(outbox.c.trace_id, outbox.c.sink, outbox.c.created_at)).first():
        # A millisecond puts them before the items that were queued together with the old one.
        add(connection, [old.sink], [OutboxItem(payload, old.trace_id) for payload in payloads], old.created_at - 0.001)


def remove(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(delete(outbox).where(among(connection, outbox.c.id, ids)))


def about(connection: Connection, queues: Collection[str], trace_ids: Collection[str]) -> dict[int, bytes]:
    """Returns the payloads, by item id, that these queues hold about these traces."""
    wanted = outbox.c.sink.in_(queues) & among(connection, outbox.c.trace_id, trace_ids)
    return dict(connection.execute(select(outbox.c.id, outbox.c.payload).where(wanted)).all())


def put_back(connection: Connection, ids: Collection[int], error: str | None, due_at: float | None = None) -> None:
    """Requeues items without counting a refusal. Without `due_at` they keep their place at the head of the queue."""
    values = {"due_at": outbox.c.created_at if due_at is None else due_at, "error": error or outbox.c.error}
    connection.execute(update(outbox).where(among(connection, outbox.c.id, ids)).values(values))


def refuse(connection: Connection, item_id: int, error: str, retry_at: float) -> None:
    values = {"due_at": retry_at, "error": error, "refusals": outbox.c.refusals + 1}
    connection.execute(update(outbox).where(outbox.c.id == item_id).values(values))


def queues(connection: Connection) -> set[str]:
    """Returns the queues that hold anything."""
    return set(connection.scalars(select(outbox.c.sink).distinct()))


def move(connection: Connection, new_names: Mapping[str, str]) -> None:
    """Renames the queues all at once, so that two can swap names."""
    if new_names:
        renamed = case(dict(new_names), value=outbox.c.sink)
        connection.execute(update(outbox).where(outbox.c.sink.in_(new_names)).values(sink=renamed))


def clear(connection: Connection, queue: str) -> int:
    return connection.execute(delete(outbox).where(outbox.c.sink == queue)).rowcount


def added_to_since(connection: Connection, moment: float) -> set[str]:
    """The queues that still hold something added after `moment`."""
    return set(connection.scalars(select(outbox.c.sink).where(outbox.c.created_at > moment).distinct()))


def backlog(connection: Connection) -> dict[str, OutboxBacklog]:
    query = select(outbox.c.sink, func.count(), func.min(outbox.c.created_at), func.max(outbox.c.error))
    return {row.sink: OutboxBacklog._make(row[1:]) for row in connection.execute(query.group_by(outbox.c.sink))}
