"""Small named values, such as cursors and the time of a job's last run."""

from typing import Any

from sqlalchemy import Column, Connection, Table, Text, select

from judgecore.store.sql import Document, hold_lock, metadata, put_rows

LATE_FAILURES = "late_failures"
LATE_SPANS = "late_spans"
DECIDED_EARLY = "decided_early"

state = Table(
    "state",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Document(Any)),
)


def get(connection: Connection, name: str) -> Any:
    return connection.scalar(select(state.c.value).where(state.c.name == name))


def put(connection: Connection, name: str, value: Any) -> None:
    put_rows(connection, state, [(name, value)])


def increase(connection: Connection, name: str, amount: int) -> None:
    hold_lock(connection, name)
    put(connection, name, (get(connection, name) or 0) + amount)
