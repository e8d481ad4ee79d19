"""Records which spans of each pull source were seen and ingested, while a search could still return them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Connection, Double, Index, Table, Text, delete, func, select

from judgecore.store.sql import AnyText, among, metadata, put_rows

pulled = Table(
    "pulled",
    metadata,
    Column("source", Text, primary_key=True),
    Column("trace_id", Text, primary_key=True),
    Column("scope", AnyText, nullable=False),
    Column("seen", Text, nullable=False),
    Column("delivered", Text, nullable=False),
    Column("first_seen_at", Double, nullable=False),
    Column("changed_at", Double, nullable=False, index=True),
    Column("check_at", Double),
    Index(None, "source", "check_at"),
)


class Pulled(NamedTuple):
    """`trace_id` is the backend's own. `seen` and `delivered` are span ids with spaces between them.

    `check_at` is when to fetch the trace again, and None once all that was seen of it has been dealt with.
    """

    trace_id: str
    scope: str
    seen: str
    delivered: str
    first_seen_at: float
    changed_at: float
    check_at: float | None


_PULLED = select(*(pulled.c[name] for name in Pulled._fields))


def get(connection: Connection, source: str, trace_ids: Collection[str]) -> dict[str, Pulled]:
    query = _PULLED.where(pulled.c.source == source, among(connection, pulled.c.trace_id, trace_ids))
    return {row.trace_id: Pulled(*row) for row in connection.execute(query)}


def due(connection: Connection, source: str, now: float, limit: int) -> list[Pulled]:
    query = _PULLED.where(pulled.c.source == source, pulled.c.check_at <= now).order_by(pulled.c.check_at)
    return [Pulled(*row) for row in connection.execute(query.limit(limit))]


def save(connection: Connection, source: str, traces: Sequence[Pulled]) -> None:
    put_rows(connection, pulled, {trace.trace_id: (source, *trace) for trace in traces}.values())


def waiting(connection: Connection, source: str) -> int:
    return connection.scalar(select(func.count()).where(pulled.c.source == source, pulled.c.check_at.is_not(None))) or 0


def forget(connection: Connection, source: str, before: float) -> None:
    is_done = pulled.c.check_at.is_(None)
    connection.execute(delete(pulled).where(pulled.c.source == source, pulled.c.changed_at < before, is_done))


def expire(connection: Connection, before: float) -> None:
    """Deletes old rows of every source, including sources that were removed from the settings."""
    connection.execute(delete(pulled).where(pulled.c.changed_at < before))
