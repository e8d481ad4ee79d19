"""Stores in-line mode's spans until they are forwarded, with the verdicts to be written onto them."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    Double,
    LargeBinary,
    Table,
    Text,
    delete,
    exists,
    func,
    select,
    update,
)

from judgecore.fragment import Fragment, sizes_by_trace
from judgecore.store.queues.jobs import jobs
from judgecore.store.sql import RowId, among, any_row, insert_rows, metadata

# This has a row for each trace, which must be locked before the trace's items in `held` are changed.
inline_traces = Table(
    "holds",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("due_at", Double, nullable=False, index=True),
    Column("bytes", RowId, nullable=False),
    sqlite_with_rowid=False,
)
inline_items = Table(
    "held",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("trace_id", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)


class InlineItem(NamedTuple):
    trace_id: str
    kind: Literal["spans", "verdict"]
    body: bytes


def add_spans(connection: Connection, new: Sequence[Fragment], deadline: float) -> None:
    """Stores the spans, still compressed. A trace that is already buffered keeps its earlier deadline."""
    rows = [(trace_id, deadline, size) for trace_id, size in sizes_by_trace(new)]
    insert_rows(
        connection, inline_traces, rows, "ON CONFLICT (trace_id) DO UPDATE SET bytes = holds.bytes + excluded.bytes"
    )
    add(connection, [InlineItem(fragment.trace_id, "spans", fragment.body) for fragment in new])


def add(connection: Connection, new: Sequence[InlineItem]) -> None:
    """Adds items to traces that are already in this buffer, and that the caller has locked."""
    insert_rows(connection, inline_items, new, names=InlineItem._fields)


def lock(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Returns those of the traces that are in this buffer, and locks them until the transaction ends."""
    query = (
        select(inline_traces.c.trace_id)
        .where(among(connection, inline_traces.c.trace_id, trace_ids))
        .order_by(inline_traces.c.trace_id)
    )
    return set(connection.scalars(query.with_for_update()))


def release_unless_judging(connection: Connection, trace_ids: Collection[str], now: float) -> None:
    judging = exists().where(jobs.c.trace_id == inline_traces.c.trace_id, jobs.c.state != "set_aside", ~jobs.c.batch)
    connection.execute(
        update(inline_traces).where(among(connection, inline_traces.c.trace_id, trace_ids), ~judging).values(due_at=now)
    )


def any_due(connection: Connection, now: float) -> bool:
    return any_row(connection, inline_traces.c.due_at <= now)


def take_due(connection: Connection, now: float, most_traces: int, most_bytes: int) -> dict[str, list[InlineItem]]:
    due = (
        select(inline_traces.c.trace_id, inline_traces.c.bytes)
        .where(inline_traces.c.due_at <= now)
        .order_by(inline_traces.c.due_at)
    )
    taken: dict[str, list[InlineItem]] = {}
    for trace_id, size in connection.execute(due.limit(most_traces).with_for_update(skip_locked=True)):
        if most_bytes > 0:
            taken[trace_id] = []
        most_bytes -= size
    connection.execute(delete(inline_traces).where(among(connection, inline_traces.c.trace_id, taken)))
    removal = delete(inline_items).where(among(connection, inline_items.c.trace_id, taken))
    for row in sorted(connection.execute(removal.returning(inline_items))):
        taken[row.trace_id].append(InlineItem(*row[1:]))
    return taken


def count(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(inline_traces)).scalar_one()
