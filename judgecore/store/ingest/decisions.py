"""Stores each trace's sampling decision, so that spans that are sent again never cause a second verdict."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Index, Integer, LargeBinary, Table, Text, select, update

from judgecore.store.ingest.counts.traffic import TrafficKey
from judgecore.store.sql import AnyText, among, metadata, put_rows
from judgecore.times import HOUR

decisions = Table(
    "decisions",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("decided_at", Double, nullable=False),
    Column("traced_at", Double, nullable=False),
    Column("skip", Text, nullable=False),
    Column("stratum", Text, nullable=False),
    Column("segments", Text, nullable=False),
    Column("rate", Double, nullable=False),
    Column("upstream", Double, nullable=False),
    Column("sampled", Boolean, nullable=False),
    Column("late_failure", Boolean, nullable=False),
    Column("from_file", Boolean, nullable=False),
    Column("span_ids", LargeBinary),
    Column("late_spans", Integer, nullable=False, server_default="0"),
    Column("called_service", Text, nullable=False, server_default=""),
    # Only `erase` searches by user, so an index would cost ingest more than it saves.
    Column("user_id", AnyText),
    Index(None, "from_file", "sampled", "decided_at"),
)


class SamplingDecision(NamedTuple):
    """`skip`, `stratum` and `segments` are spelled as in a `TrafficKey`.

    `late_failure` marks a failed tool call that arrived after the rest of its trace was deleted. What came
    `from_file` never expires, since the file may be read again at any time and must not count twice.

    `span_ids` holds the last bytes of each span id seen, and is None where they were not kept. `late_spans`
    counts those that came after the decision. `called_service` is the key of the service whose local root stood in
    for the root. `user_id` is masked, and tells whose feedback it is when that comes after the spans are gone.
    """

    trace_id: str
    decided_at: float
    traced_at: float
    skip: str = ""
    stratum: str = ""
    segments: str = "{}"
    rate: float = 0.0
    upstream: float = 1.0
    sampled: bool = False
    late_failure: bool = False
    from_file: bool = False
    span_ids: bytes | None = None
    late_spans: int = 0
    called_service: str = ""
    user_id: str | None = None

    @property
    def cell(self) -> TrafficKey:
        return TrafficKey(int(self.traced_at // HOUR * HOUR), self.skip, self.stratum, self.segments)


def get(connection: Connection, trace_ids: Collection[str]) -> dict[str, SamplingDecision]:
    rows = connection.execute(select(decisions).where(among(connection, decisions.c.trace_id, trace_ids)))
    return {row.trace_id: SamplingDecision(*row) for row in rows}


def save(connection: Connection, new: Sequence[SamplingDecision]) -> None:
    put_rows(connection, decisions, new)


def forget_users(connection: Connection, trace_ids: Collection[str]) -> None:
    connection.execute(update(decisions).where(among(connection, decisions.c.trace_id, trace_ids)).values(user_id=None))


def ids_between(connection: Connection, first: str, last: str) -> list[str]:
    """Returns at most two ids in the range, which is enough to tell whether a prefix is unique."""
    query = select(decisions.c.trace_id).where(decisions.c.trace_id.between(first, last))
    return list(connection.scalars(query.limit(2)))
