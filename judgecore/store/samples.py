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
    Column("user_id", AnyText),
    Column("sample", Document(Sample), nullable=False),
)


def add(connection: Connection, new: Sequence[Sample], now: float) -> set[str]:
    """Returns the ids of the traces that were not already stored."""
    if not new:
        return set()
    rows = [
        {
            "trace_id": sample.trace.trace_id,
            "arrived_at": now,
            "traced_at": sample.traced_at,
            "user_id": sample.trace.user_id,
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
