"""Counts the traces that would be sampled without thinning, and the sampled ones that are still to be judged."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, case, delete, exists, func, literal, select

from judgecore.settings.sampling import FAILED_TOOLS
from judgecore.store.ingest.samples import samples
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.sql import increase, metadata
from judgecore.store.verdicts.verdicts import verdicts

SLOT = 600
# This stands for the traffic without a service, and on reading also for the services that were not asked for.
REST = ""

demand = Table(
    "demand",
    metadata,
    Column("slot", BigInteger, primary_key=True),
    Column("service", Text, primary_key=True),
    Column("failed_tools", Double, nullable=False),
    Column("others", Double, nullable=False),
    Column("sampled", Double, nullable=False),
)


class Demand(NamedTuple):
    """Sums of the sampling probabilities before thinning, and the number of subjects that were then sampled."""

    failed_tools: float = 0.0
    others: float = 0.0
    sampled: float = 0.0


class UnjudgedWork(NamedTuple):
    """Counts of live traffic's jobs: `new` ones await the cheap tier, and `escalated` ones the strong tier."""

    new: int = 0
    escalated: int = 0


def slot_of(moment: float) -> int:
    return int(moment // SLOT) * SLOT


def of_subject(stratum: str, rate: float, sampled: bool) -> Demand:
    return Demand(rate, 0, sampled) if stratum == FAILED_TOOLS else Demand(0, rate, sampled)


def add(connection: Connection, now: float, by_service: Iterable[tuple[str, Demand]]) -> None:
    parts = defaultdict(list)
    for service, each in by_service:
        parts[slot_of(now), service].append(each)
    increase(
        connection, demand, {key: [sum(column) for column in zip(*its, strict=True)] for key, its in parts.items()}
    )


def since(connection: Connection, moment: float, services: Collection[str] = ()) -> dict[str, dict[int, Demand]]:
    """Returns the demand in each slot, for each of the `services` and for REST."""
    service = case((demand.c.service.in_(services), demand.c.service), else_=literal(REST)).label("named")
    query = select(service, demand.c.slot, *(func.sum(demand.c[name]) for name in Demand._fields))
    found: dict[str, dict[int, Demand]] = {name: {} for name in (*services, REST)}
    for name, slot, *sums in connection.execute(query.where(demand.c.slot >= moment).group_by("named", "slot")):
        found[name][slot] = Demand(*sums)
    return found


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
