"""How many traces the sampler would have drawn without thinning, by when it decided them."""

from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Table, delete, select

from judgecore.store.sql import metadata, upsert

SLOT = 600

demand = Table(
    "demand",
    metadata,
    Column("slot", BigInteger, primary_key=True, autoincrement=False),
    Column("failed_tools", Double, nullable=False),
    Column("others", Double, nullable=False),
)


class Demand(NamedTuple):
    """Sums of the sampling probabilities before thinning."""

    failed_tools: float = 0.0
    others: float = 0.0


def slot_of(moment: float) -> int:
    return int(moment // SLOT) * SLOT


def add(connection: Connection, now: float, failed_tools: float, others: float) -> None:
    if failed_tools or others:
        insert = upsert(connection, demand)
        sums = {name: demand.c[name] + insert.excluded[name] for name in Demand._fields}
        row = {"slot": slot_of(now), "failed_tools": failed_tools, "others": others}
        connection.execute(insert.on_conflict_do_update(index_elements=["slot"], set_=sums), row)


def since(connection: Connection, moment: float) -> dict[int, Demand]:
    rows = connection.execute(select(demand).where(demand.c.slot >= moment))
    return {slot: Demand(failed_tools, others) for slot, failed_tools, others in rows}


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(demand).where(demand.c.slot < before))
