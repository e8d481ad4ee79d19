"""The workers that are alive, so that no more is sent to the broker than they can start."""

from sqlalchemy import Column, Connection, Double, Integer, Table, Text, delete, func, select

from judgecore.store.sql import metadata, upsert

workers = Table(
    "workers",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
    Column("concurrency", Integer, nullable=False),
)


def announce(connection: Connection, owner: str, concurrency: int, until: float) -> None:
    insert = upsert(connection, workers).values(owner=owner, concurrency=concurrency, alive_until=until)
    connection.execute(insert.on_conflict_do_update(index_elements=["owner"], set_={"alive_until": until}))


def capacity(connection: Connection, now: float) -> int:
    return connection.scalar(select(func.sum(workers.c.concurrency)).where(workers.c.alive_until > now)) or 0


def alive(connection: Connection, now: float) -> int:
    return connection.execute(select(func.count()).where(workers.c.alive_until > now)).scalar_one()


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(workers).where(workers.c.alive_until < now))
