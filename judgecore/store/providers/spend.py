"""Records the money spent on judges, and that reserved for calls whose cost is not known yet."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Table,
    Text,
    bindparam,
    case,
    cast,
    delete,
    func,
    select,
)

from judgecore.settings.judges import LONGEST_CALL_SECONDS
from judgecore.store.ingest.counts.demand import SLOT, slot_of
from judgecore.store.sql import increase, metadata
from judgecore.times import DAY

# A process holds this lock while it reserves money or changes a circuit breaker.
LOCK = "spend"


class SpendKey(NamedTuple):
    """`slot` is the start of the ten-minute period in which the call's cost was reserved."""

    slot: int
    tier: str
    model: str
    batch: bool


@dataclass(slots=True)
class SpendTotals:
    """`held_usd` is the most that unfinished calls can cost, and the likely price of those that were cut off.

    `reused_calls` were answered from stored replies. `strong_usd` prices the cheap tier's tokens at the strong one's.
    """

    calls: int = 0
    unpriced_calls: int = 0
    reused_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    held_usd: float = 0.0
    strong_usd: float = 0.0


@dataclass(slots=True)
class DailySpend:
    """`gone_usd` is billed, or held for calls that were cut off. `held_usd` is for calls that may still end."""

    gone_usd: float
    held_usd: float
    unpriced_calls: int


_KINDS: dict[str, Any] = {field.name: field.type for field in fields(SpendTotals)}

spend = Table(
    "spend",
    metadata,
    Column("slot", BigInteger, primary_key=True),
    Column("tier", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("batch", Boolean, primary_key=True),
    *(Column(name, BigInteger if kind is int else Double, nullable=False) for name, kind in _KINDS.items()),
    sqlite_with_rowid=False,
)

_OPEN_USD = case((spend.c.batch | (spend.c.slot >= bindparam("open_since")), spend.c.held_usd), else_=0.0)
_DAY = select(
    func.sum(spend.c.usd + spend.c.held_usd - _OPEN_USD), func.sum(_OPEN_USD), func.sum(spend.c.unpriced_calls)
).where(spend.c.slot >= bindparam("midnight"))


def midnight_before(moment: float) -> int:
    return int(moment // DAY) * DAY


def add(connection: Connection, changes: Mapping[SpendKey, SpendTotals]) -> None:
    increase(connection, spend, {key: [getattr(totals, name) for name in _KINDS] for key, totals in changes.items()})


def day_so_far(connection: Connection, now: float) -> DailySpend:
    bounds = {"midnight": midnight_before(now), "open_since": slot_of(now - LONGEST_CALL_SECONDS - SLOT)}
    gone, held, unpriced = connection.execute(_DAY, bounds).one()
    return DailySpend(gone or 0.0, held or 0.0, int(unpriced or 0))


def between(connection: Connection, since: float, until: float) -> dict[tuple[str, str], SpendTotals]:
    """Returns the totals by tier and model, from the start of the ten-minute period that holds `since`."""
    sums = (cast(func.sum(spend.c[name]), spend.c[name].type) for name in _KINDS)
    query = select(spend.c.tier, spend.c.model, *sums).where(spend.c.slot >= slot_of(since), spend.c.slot <= until)
    rows = connection.execute(query.group_by(spend.c.tier, spend.c.model).order_by(spend.c.tier, spend.c.model))
    return {(tier, model): SpendTotals(*totals) for tier, model, *totals in rows}


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(spend).where(spend.c.slot < before))
