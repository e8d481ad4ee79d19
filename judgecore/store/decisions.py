"""What was decided for each trace, remembered so that repeated spans never cause a second verdict."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Index, Table, Text, select

from judgecore.store.sql import metadata, upsert
from judgecore.store.traffic import Cell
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
    Column("lasting", Boolean, nullable=False),
    Index(None, "lasting", "decided_at"),
)


class Decision(NamedTuple):
    """`skip`, `stratum` and `segments` are spelled as in a traffic `Cell`.

    `late_failure` marks a failed tool call that arrived after the rest of its trace was deleted. A `lasting`
    decision never expires: its verdicts stay too, or it came from a file, which may be read again at any time.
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
    lasting: bool = False

    @property
    def cell(self) -> Cell:
        return Cell(int(self.traced_at // HOUR * HOUR), self.skip, self.stratum, self.segments)


def get(connection: Connection, trace_ids: Collection[str]) -> dict[str, Decision]:
    rows = connection.execute(select(decisions).where(decisions.c.trace_id.in_(trace_ids)))
    return {row.trace_id: Decision(*row) for row in rows}


def save(connection: Connection, new: Sequence[Decision]) -> None:
    if new:
        insert = upsert(connection, decisions)
        replaced = {name: insert.excluded[name] for name in Decision._fields[1:]}
        statement = insert.on_conflict_do_update(index_elements=["trace_id"], set_=replaced)
        connection.execute(statement, [decision._asdict() for decision in new])


def ids_between(connection: Connection, first: str, last: str) -> list[str]:
    """Two at most."""
    return list(
        connection.scalars(select(decisions.c.trace_id).where(decisions.c.trace_id.between(first, last)).limit(2))
    )
