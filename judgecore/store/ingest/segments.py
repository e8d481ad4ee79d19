"""The segment values seen on each day, and how many traces of each were sampled."""

from collections.abc import Collection, Mapping

from sqlalchemy import BigInteger, Column, Connection, Table, Text, delete, func, select

from judgecore.store.sql import hold_lock, increase, metadata
from judgecore.times import DAY

_KEPT_DAYS = 35
# The counts of variants in each service and environment are kept under names that begin so, as no segment's can.
_VARIANT_MARK = "*"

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
    query = select(segment_days).where(segment_days.c.day.in_(days), ~segment_days.c.name.startswith(_VARIANT_MARK))
    return {(day, name, value): sampled for day, name, value, sampled in connection.execute(query)}


def variant_name(segment: str, *deployment: str | None) -> str:
    """Returns the name under which a segment's values are counted for one service and environment."""
    return f"{_VARIANT_MARK}{segment}{deployment}"


def variants_since(connection: Connection, day: int) -> list[tuple[str, str, int, int]]:
    """Returns each `variant_name` and value, with the first day on which it was seen and its sampled traces."""
    key = segment_days.c.name, segment_days.c.value
    query = select(*key, func.min(segment_days.c.day), func.sum(segment_days.c.sampled)).group_by(*key)
    rows = connection.execute(query.where(segment_days.c.day >= day, segment_days.c.name.startswith(_VARIANT_MARK)))
    return [(name, value, first_day, int(sampled)) for name, value, first_day, sampled in rows]


def lock(connection: Connection) -> None:
    """Takes the lock that a sampler must hold while it adds a new segment value."""
    hold_lock(connection, "segments")


def add(connection: Connection, sampled: Mapping[Key, int]) -> None:
    increase(connection, segment_days, {key: [count] for key, count in sampled.items()})


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(segment_days).where(segment_days.c.day < now // DAY - _KEPT_DAYS))
