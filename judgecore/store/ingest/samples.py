"""Stores the masked transcripts of sampled traces, under their `subject_id`."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlalchemy import Column, Connection, Double, Index, LargeBinary, Table, Text, cast, func, select, update

from judgecore.store.sql import AnyText, Document, among, insert_rows, metadata
from judgecore.trace import Sample, Scope

samples = Table(
    "samples",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("arrived_at", Double, nullable=False, index=True),
    Column("traced_at", Double, nullable=False, index=True),
    Column("sample", Document(Sample), nullable=False),
    Column("scope", Text, nullable=False, server_default="trace"),
    Index(None, "scope", "traced_at"),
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


def add(
    connection: Connection, new: Sequence[Sample], now: float, arrivals: Mapping[str, float] | None = None
) -> set[str]:
    """Returns the ids of the subjects that were not already stored.

    `arrivals` gives an earlier time for a sample that repeats text stored before, so that both expire together.
    """
    users = [(each.subject_id, user[:LONGEST_USER_ID]) for each in new if (user := each.trace.user_id)]
    insert_rows(connection, trace_users, users, "ON CONFLICT DO NOTHING")
    rows = [
        (each.subject_id, (arrivals or {}).get(each.subject_id, now), each.traced_at, each, each.scope) for each in new
    ]
    return {row.trace_id for row in insert_rows(connection, samples, rows, "ON CONFLICT DO NOTHING RETURNING trace_id")}


def replace(connection: Connection, sample: Sample) -> None:
    connection.execute(update(samples).where(samples.c.trace_id == sample.subject_id).values(sample=sample))


def get(connection: Connection, trace_ids: Collection[str]) -> dict[str, Sample]:
    query = select(samples.c.trace_id, samples.c.sample).where(among(connection, samples.c.trace_id, trace_ids))
    return {row.trace_id: row.sample for row in connection.execute(query)}


def one_by_one(connection: Connection, trace_ids: Collection[str]) -> Iterator[Sample]:
    """Yields the samples one at a time, since each can take megabytes."""
    query = select(samples.c.sample).where(among(connection, samples.c.trace_id, trace_ids))
    yield from connection.scalars(query.execution_options(yield_per=1))


def newest_ids(connection: Connection, scope: Scope, limit: int) -> Sequence[str]:
    query = select(samples.c.trace_id).where(samples.c.scope == scope)
    return connection.scalars(query.order_by(samples.c.traced_at.desc()).limit(limit)).all()


def sizes(connection: Connection, trace_ids: Collection[str]) -> dict[str, int]:
    """The bytes of each stored sample, without loading it."""
    is_sqlite = connection.dialect.name == "sqlite"
    size = func.length(cast(samples.c.sample, LargeBinary)) if is_sqlite else func.octet_length(samples.c.sample)
    query = select(samples.c.trace_id, size).where(among(connection, samples.c.trace_id, trace_ids))
    return dict(connection.execute(query).all())


def present(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(samples.c.trace_id).where(among(connection, samples.c.trace_id, trace_ids))))
