"""What is still to be delivered, a row per item and sink."""

from collections.abc import Collection, Iterable, Sequence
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
    delete,
    func,
    select,
    update,
)

from judgecore.store.sql import AnyText, RowId, among, insert_rows, metadata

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


class Item(NamedTuple):
    """`trace_id` lets erasure find what is still queued about a trace."""

    payload: bytes
    trace_id: str | None = None


class Queued(NamedTuple):
    id: int
    created_at: float
    refusals: int
    payload: bytes


class Backlog(NamedTuple):
    items: int
    oldest_at: float
    error: str | None


def queue_name(section: Literal["export", "alerts", "forward", "forward_logs"], sink_name: str) -> str:
    return f"{section}.{sink_name}"


def add(connection: Connection, queues: Iterable[str], items: Sequence[Item], now: float) -> None:
    rows = [(*item, queue, now, now, 0) for queue in queues for item in items]
    insert_rows(connection, outbox, rows, names=(*Item._fields, "sink", "due_at", "created_at", "refusals"))


def any_due(connection: Connection, queue: str, now: float) -> bool:
    query = select(outbox.c.id).where(outbox.c.sink == queue, outbox.c.due_at <= now).limit(1)
    return connection.scalar(query) is not None


def lease(connection: Connection, queue: str, now: float, until: float, limit: int) -> list[Queued]:
    """Hides due items from other processes until `until`, and returns them oldest first."""
    due = select(outbox.c.id).where(outbox.c.sink == queue, outbox.c.due_at <= now)
    ids = connection.scalars(
        due.order_by(outbox.c.due_at, outbox.c.id).limit(limit).with_for_update(skip_locked=True)
    ).all()
    taken = update(outbox).where(among(connection, outbox.c.id, ids)).values(due_at=until)
    rows = connection.execute(taken.returning(*(outbox.c[name] for name in Queued._fields)))
    return sorted(Queued(*row) for row in rows)


def remove(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(delete(outbox).where(among(connection, outbox.c.id, ids)))


def put_back(connection: Connection, ids: Collection[int], error: str | None, due_at: float | None = None) -> None:
    """For items that are not at fault. Without `due_at` they keep their place at the head of the queue."""
    values = {"due_at": outbox.c.created_at if due_at is None else due_at, "error": error or outbox.c.error}
    connection.execute(update(outbox).where(among(connection, outbox.c.id, ids)).values(values))


def refuse(connection: Connection, item_id: int, error: str, retry_at: float) -> None:
    values = {"due_at": retry_at, "error": error, "refusals": outbox.c.refusals + 1}
    connection.execute(update(outbox).where(outbox.c.id == item_id).values(values))


def added_to_since(connection: Connection, moment: float) -> set[str]:
    """The queues that still hold something added after `moment`."""
    return set(connection.scalars(select(outbox.c.sink).where(outbox.c.created_at > moment).distinct()))


def backlog(connection: Connection) -> dict[str, Backlog]:
    query = select(outbox.c.sink, func.count(), func.min(outbox.c.created_at), func.max(outbox.c.error))
    return {row.sink: Backlog._make(row[1:]) for row in connection.execute(query.group_by(outbox.c.sink))}
