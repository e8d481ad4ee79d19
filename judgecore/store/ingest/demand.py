"""Counts the traces that would be sampled without thinning, and the sampled ones that are still to be judged."""

from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Table, delete, exists, func, select

from judgecore.store.ingest.samples import samples
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.sql import increase, metadata
from judgecore.store.verdicts.verdicts import verdicts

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


class UnjudgedWork(NamedTuple):
    """Counts of live traffic's jobs: `new` ones await the cheap tier, and `escalated` ones the strong tier."""

    new: int = 0
    escalated: int = 0


def slot_of(moment: float) -> int:
    return int(moment // SLOT) * SLOT


def add(connection: Connection, now: float, failed_tools: float, others: float) -> None:
    if failed_tools or others:
        increase(connection, demand, {(slot_of(now),): [failed_tools, others]})


def since(connection: Connection, moment: float) -> dict[int, Demand]:
    rows = connection.execute(select(demand).where(demand.c.slot >= moment))
    return {slot: Demand(failed_tools, others) for slot, failed_tools, others in rows}


def backlog(connection: Connection) -> UnjudgedWork:
    query = select(func.count(), func.count(jobs.c.escalated)).where(IS_LIVE, ~jobs.c.batch)
    total, escalated = connection.execute(query).one()
    return UnjudgedWork(total - escalated, escalated)


def share_with_verdicts(connection: Connection, since: float, until: float, limit: int) -> float:
    """Estimates the share of finished samples to which at least one rubric applied."""
    judged = exists().where(verdicts.c.trace_id == samples.c.trace_id)
    done = ~exists().where(jobs.c.trace_id == samples.c.trace_id)
    query = select(judged).where(samples.c.traced_at.between(since, until), done).order_by(samples.c.traced_at)
    found = connection.scalars(query.limit(limit)).all()
    return (sum(found) + 1) / (len(found) + 1)


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(demand).where(demand.c.slot < before))
