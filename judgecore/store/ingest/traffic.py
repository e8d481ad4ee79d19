"""Counts the traces in each hour, stratum and segment, whether they were sampled or not."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, func, select

from judgecore.store.sql import increase, metadata
from judgecore.times import HOUR

traffic = Table(
    "traffic",
    metadata,
    # The start of the hour by the traces' own time, in seconds since the epoch.
    Column("hour", BigInteger, primary_key=True),
    # Empty for judgeable traces. For the others it is the reason, and `stratum` is empty.
    Column("skip", Text, primary_key=True),
    Column("stratum", Text, primary_key=True),
    Column("traces", BigInteger, nullable=False),
    # What `traces` stands for before any upstream sampler.
    Column("weight", Double, nullable=False),
    Column("sampled", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
# Each segment is counted by itself, since their combinations multiply.
segment_traffic = Table(
    "segment_traffic",
    metadata,
    Column("name", Text, primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("weight", Double, nullable=False),
    sqlite_with_rowid=False,
)


class TrafficKey(NamedTuple):
    """`segments` is a JSON object."""

    hour: int
    skip: str
    stratum: str
    segments: str


@dataclass(slots=True)
class Count:
    traces: int = 0
    weight: float = 0.0
    sampled: int = 0


def add(connection: Connection, counts: Mapping[TrafficKey, Count]) -> None:
    by_stratum: dict[Any, list[float]] = defaultdict(lambda: [0, 0, 0])
    by_segment: dict[Any, list[float]] = defaultdict(lambda: [0])
    for key, count in counts.items():
        sums = by_stratum[key[:3]]
        sums[:] = sums[0] + count.traces, sums[1] + count.weight, sums[2] + count.sampled
        for name, value in orjson.loads(key.segments).items():
            by_segment[name, key.hour, value][0] += count.weight
    increase(connection, traffic, by_stratum)
    increase(connection, segment_traffic, by_segment)


def totals(connection: Connection, since: float = 0) -> dict[tuple[str, str], Count]:
    """Traffic by reason for skipping and stratum."""
    sums = (func.sum(traffic.c[name]) for name in ("traces", "weight", "sampled"))
    query = select(traffic.c.skip, traffic.c.stratum, *sums).group_by(traffic.c.skip, traffic.c.stratum)
    return {
        (skip, stratum): Count(int(traces), weight, int(sampled))
        for skip, stratum, traces, weight, sampled in connection.execute(query.where(traffic.c.hour > since - HOUR))
    }
