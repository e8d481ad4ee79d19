"""Stores when each scheduled job is next due. Any number of schedulers can share it."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text, update

from judgecore.store import state
from judgecore.store.sql import any_row, hold_lock, metadata, upsert

schedule = Table(
    "schedule",
    metadata,
    Column("name", Text, primary_key=True),
    Column("due_at", Double, nullable=False),
    Column("sent", Boolean, nullable=False),
)


class UnfinishedRun(NamedTuple):
    """No run of a job has succeeded since one began at `since`. `error` is why the latest failed, if one did."""

    since: float
    error: str | None = None


def start(connection: Connection, names: Collection[str], now: float) -> None:
    """Makes every job due, so that a restart with new settings takes effect at once."""
    hold_lock(connection, "schedule")
    insert = upsert(connection, schedule).on_conflict_do_update(index_elements=["name"], set_={"due_at": now})
    connection.execute(insert, [{"name": name, "due_at": now, "sent": False} for name in names])


def any_due(connection: Connection, names: Collection[str], now: float) -> bool:
    return any_row(connection, schedule.c.name.in_(names), schedule.c.due_at <= now)


def mark_sent(connection: Connection, names: Collection[str], now: float, until: float) -> list[str]:
    hold_lock(connection, "schedule")
    due = update(schedule).where(schedule.c.name.in_(names), schedule.c.due_at <= now)
    return list(connection.scalars(due.values(due_at=until, sent=True).returning(schedule.c.name)))


def claim(connection: Connection, name: str, until: float) -> bool:
    """Of several messages for one job, only the first to arrive runs it."""
    sent = update(schedule).where(schedule.c.name == name, schedule.c.sent)
    return connection.execute(sent.values(due_at=until, sent=False)).rowcount == 1


def postpone(connection: Connection, name: str, until: float) -> None:
    connection.execute(update(schedule).where(schedule.c.name == name).values(due_at=until))


def bring_forward(connection: Connection, name: str, latest: float) -> None:
    connection.execute(
        update(schedule).where(schedule.c.name == name, schedule.c.due_at > latest).values(due_at=latest)
    )


def any_unclaimed(connection: Connection, since: float) -> bool:
    """Whether a scheduler has lately sent a job that no worker has claimed."""
    return any_row(connection, schedule.c.sent, schedule.c.due_at > since)


def unfinished(connection: Connection, name: str) -> UnfinishedRun | None:
    stored = state.get(connection, f"unfinished:{name}")
    return UnfinishedRun(*stored) if stored else None


def set_unfinished(connection: Connection, name: str, run: UnfinishedRun | None) -> None:
    state.put(connection, f"unfinished:{name}", run and list(run))
