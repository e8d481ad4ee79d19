"""Running totals of what became of deliveries from each outbox queue."""

from typing import Literal

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from judgecore.store.sql import increase, metadata

# `down` counts attempts; the others count items.
DeliveryOutcome = Literal["delivered", "down", "refused", "dropped"]

deliveries = Table(
    "deliveries",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
)


def count(connection: Connection, queue: str, outcome: DeliveryOutcome, n: int = 1) -> None:
    if n:
        increase(connection, deliveries, {(queue, outcome): [n]})


def totals(connection: Connection) -> dict[tuple[str, str], int]:
    return {(row.queue, row.outcome): row.total for row in connection.execute(select(deliveries))}
