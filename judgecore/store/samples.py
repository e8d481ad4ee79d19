"""The masked transcripts of sampled traces."""

from collections.abc import Collection, Sequence

from sqlalchemy import Column, Connection, Double, Table, Text, select, update

from judgecore.store.sql import AnyText, Document, metadata, upsert
from judgecore.trace import Sample

samples = Table(
    "samples",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("arrived_at", Double, nullable=False, index=True),
    Column("traced_at", Double, nullable=False, index=True),
    Column("sample", Document(Sample), nullable=False),
)
# Kept after the transcript expires, since the trace's verdicts stay and can quote it.
trace_users = Table(
    "trace_users",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("user_id", AnyText, nullable=False, index=True),
)
# PostgreSQL cannot index a value much longer than this.
LONGEST_USER_ID = 500


def add(connection: Connection, new: Sequence[Sample], now: float) -> set[str]:
    """Returns the ids of the traces that were not already stored."""
    if not new:
        return set()
    users = [
        {"trace_id": sample.trace.trace_id, "user_id": user_id[:LONGEST_USER_ID]}
        for sample in new
        if (user_id := sample.trace.user_id)
    ]
    if users:
        connection.execute(upsert(connection, trace_users).on_conflict_do_nothing(), users)
    rows = [
        {
            "trace_id": sample.trace.trace_id,
            "arrived_at": now,
            "traced_at": sample.traced_at,
            "sample": sample,
        }
        for sample in new
    ]
    return set(
        connection.scalars(upsert(connection, samples).on_conflict_do_nothing().returning(samples.c.trace_id), rows)
    )


def replace(connection: Connection, sample: Sample) -> None:
    connection.execute(update(samples).where(samples.c.trace_id == sample.trace.trace_id).values(sample=sample))


def get(connection: Connection, trace_ids: Collection[str]) -> dict[str, Sample]:
    query = select(samples.c.trace_id, samples.c.sample).where(samples.c.trace_id.in_(trace_ids))
    return {row.trace_id: row.sample for row in connection.execute(query)}


def present(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(samples.c.trace_id).where(samples.c.trace_id.in_(trace_ids))))
