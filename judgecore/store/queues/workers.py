"""Records the live workers and their capacity, so that the broker is sent only jobs that they can start."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Column, Connection, Double, Integer, Table, Text, delete, func, select

from judgecore.store.sql import Document, metadata, upsert


@dataclass(frozen=True, slots=True)
class QueueCapacity:
    """A worker can hold `jobs` jobs of this rubric: those for the strong tier if `escalated`, else the others."""

    rubric: str
    version: str
    escalated: bool
    jobs: int


workers = Table(
    "workers",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
    # 0 for a worker that lacks a judge or a key which its rubrics need.
    Column("concurrency", Integer, nullable=False),
    Column("queues", Document(list[QueueCapacity])),
)


def announce(
    connection: Connection, owner: str, concurrency: int, until: float, queues: Sequence[QueueCapacity] = ()
) -> None:
    insert = upsert(connection, workers).values(owner=owner, concurrency=concurrency, alive_until=until, queues=queues)
    connection.execute(insert.on_conflict_do_update(index_elements=["owner"], set_={"alive_until": until}))


def capacity(connection: Connection, now: float) -> int:
    return connection.scalar(select(func.sum(workers.c.concurrency)).where(workers.c.alive_until > now)) or 0


def queue_capacities(connection: Connection, now: float) -> list[QueueCapacity]:
    """Has an entry for each live worker and each queue that it takes."""
    announced = connection.scalars(select(workers.c.queues).where(workers.c.alive_until > now))
    return [queue for queues in announced for queue in queues or ()]


def alive(connection: Connection, now: float) -> int:
    return connection.execute(select(func.count()).where(workers.c.alive_until > now)).scalar_one()


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(workers).where(workers.c.alive_until < now))
