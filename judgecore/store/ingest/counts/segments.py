"""The segment values seen on each day, and how many traces of each were sampled."""

from collections.abc import Collection, Mapping

from sqlalchemy import BigInteger, Column, Connection, Table, Text, delete, select

from judgecore.store.sql import hold_lock, increase, metadata
from judgecore.times import DAY

_KEPT_DAYS = 35

segment_days = Table(
    "segment_days",
    metadata,
    # Days since the epoch, by the traces' own time.
    Column("day", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("sampled", BigInteger, nullable=False),
)

Key = tuple[int, str, str]


def sampled_on(connection: Connection, days: Collection[int]) -> dict[Key, int]:
    rows = connection.execute(select(segment_days).where(segment_days.c.day.in_(days)))
    return {(day, name, value): sampled for day, name, value, sampled in rows}


def lock(connection: Connection) -> None:
    """Takes the lock that a sampler must hold while it adds a new segment value."""
    hold_lock(connection, "segments")


def add(connection: Connection, sampled: Mapping[Key, int]) -> None:
    increase(connection, segment_days, {key: [count] for key, count in sampled.items()})


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(segment_days).where(segment_days.c.day < now // DAY - _KEPT_DAYS))
