"""What was decided for each trace, remembered so that repeated spans never cause a second verdict."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text, select, union

from judgecore.store.sql import metadata, upsert
from judgecore.store.traffic import Cell
from judgecore.store.verdicts import verdicts
from judgecore.times import HOUR

decisions = Table(
    "decisions",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("decided_at", Double, nullable=False, index=True),
    Column("traced_at", Double, nullable=False),
    Column("skip", Text, nullable=False),
    Column("stratum", Text, nullable=False),
    Column("segments", Text, nullable=False),
    Column("rate", Double, nullable=False),
    Column("upstream", Double, nullable=False),
    Column("sampled", Boolean, nullable=False),
    Column("late_failure", Boolean, nullable=False),
)


class Decision(NamedTuple):
    """`skip`, `stratum` and `segments` are spelled as in a traffic `Cell`.

    `late_failure` marks a failed tool call that arrived after the rest of its trace was deleted.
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
    """A few of them. Verdicts outlast decisions, so their ids count too."""
    ids = [select(table.c.trace_id).where(table.c.trace_id.between(first, last)) for table in (decisions, verdicts)]
    return list(connection.scalars(union(*ids).limit(2)))
