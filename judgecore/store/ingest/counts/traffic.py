"""Counts the traces and the conversations in each hour, stratum and segment, whether they were sampled or not."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, func, select

from judgecore.store.sql import increase, metadata
from judgecore.times import HOUR
from judgecore.trace import Scope


class TrafficTables(NamedTuple):
    by_stratum: Table
    by_segment: Table


def _tables(prefix: str) -> TrafficTables:
    by_stratum = Table(
        f"{prefix}traffic",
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
    by_segment = Table(
        f"{prefix}segment_traffic",
        metadata,
        Column("name", Text, primary_key=True),
        Column("hour", BigInteger, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("weight", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    return TrafficTables(by_stratum, by_segment)


# In the tables for conversations, `traces` counts conversations of two turns or more, each once.
TABLES: dict[Scope, TrafficTables] = {"trace": _tables(""), "conversation": _tables("conversation_")}
traffic, segment_traffic = TABLES["trace"]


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

    def add(self, sign: int, upstream: float, sampled: bool) -> None:
        """Counts one decision, or takes it back if `sign` is -1."""
        self.traces += sign
        self.weight += sign / upstream
        self.sampled += sign * sampled


def add(connection: Connection, counts: Mapping[TrafficKey, Count], scope: Scope = "trace") -> None:
    by_stratum: dict[Any, list[float]] = defaultdict(lambda: [0, 0, 0])
    by_segment: dict[Any, list[float]] = defaultdict(lambda: [0])
    for key, count in counts.items():
        sums = by_stratum[key[:3]]
        sums[:] = sums[0] + count.traces, sums[1] + count.weight, sums[2] + count.sampled
        for name, value in orjson.loads(key.segments).items():
            by_segment[name, key.hour, value][0] += count.weight
    increase(connection, TABLES[scope].by_stratum, by_stratum)
    increase(connection, TABLES[scope].by_segment, by_segment)


def totals(connection: Connection, since: float = 0, scope: Scope = "trace") -> dict[tuple[str, str], Count]:
    """Traffic by reason for skipping and stratum."""
    traffic = TABLES[scope].by_stratum
    sums = (func.sum(traffic.c[name]) for name in ("traces", "weight", "sampled"))
    query = select(traffic.c.skip, traffic.c.stratum, *sums).group_by(traffic.c.skip, traffic.c.stratum)
    return {
        (skip, stratum): Count(int(traces), weight, int(sampled))
        for skip, stratum, traces, weight, sampled in connection.execute(query.where(traffic.c.hour > since - HOUR))
    }
