"""Stores the circuit breakers, which tell all workers whether and when each judge may be called."""

from typing import Any

from sqlalchemy import Column, Connection, Table, Text, delete, select

from judgecore.store.sql import Document, metadata, put_rows

breakers = Table(
    "gates",
    metadata,
    Column("id", Text, primary_key=True),
    Column("state", Document(dict[str, Any]), nullable=False),
)


def load(connection: Connection) -> dict[str, dict[str, Any]]:
    return dict(connection.execute(select(breakers)).all())


def put(connection: Connection, breaker_id: str, state: dict[str, Any]) -> None:
    put_rows(connection, breakers, [(breaker_id, state)])


def remove(connection: Connection, breaker_id: str) -> None:
    connection.execute(delete(breakers).where(breakers.c.id == breaker_id))
