"""How many traces there were in each hour, stratum and segment, sampled or not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, func, select

from judgecore.store.sql import metadata, upsert

HOUR = 3600

traffic = Table(
    "traffic",
    metadata,
    # The start of the hour by the traces' own time, in seconds since the epoch.
    Column("hour", BigInteger, primary_key=True),
    # Empty for judgeable traces. For the others it is the reason, and `stratum` is empty.
    Column("skip", Text, primary_key=True),
    Column("stratum", Text, primary_key=True),
    # A JSON object with sorted keys, spelled as in `verdicts.segments`.
    Column("segments", Text, primary_key=True),
    Column("traces", BigInteger, nullable=False),
    # What `traces` stands for before any upstream sampler.
    Column("weight", Double, nullable=False),
    Column("sampled", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)


class Cell(NamedTuple):
    hour: int
    skip: str
    stratum: str
    segments: str


@dataclass(slots=True)
class Count:
    traces: int = 0
    weight: float = 0.0
    sampled: int = 0


def add(connection: Connection, counts: Mapping[Cell, Count]) -> None:
    if not counts:
        return
    insert = upsert(connection, traffic)
    sums = {name: traffic.c[name] + insert.excluded[name] for name in ("traces", "weight", "sampled")}
    connection.execute(
        insert.on_conflict_do_update(index_elements=Cell._fields, set_=sums),
        # In order, so that two samplers lock shared rows in the same order.
        [
            cell._asdict() | {"traces": count.traces, "weight": count.weight, "sampled": count.sampled}
            for cell, count in sorted(counts.items())
        ],
    )


def totals(connection: Connection, since: float = 0) -> dict[tuple[str, str], Count]:
    """Traffic by reason for skipping and stratum."""
    sums = (func.sum(traffic.c[name]) for name in ("traces", "weight", "sampled"))
    query = select(traffic.c.skip, traffic.c.stratum, *sums).group_by(traffic.c.skip, traffic.c.stratum)
    return {
        (skip, stratum): Count(int(traces), weight, int(sampled))
        for skip, stratum, traces, weight, sampled in connection.execute(query.where(traffic.c.hour > since - HOUR))
    }
