"""Measures how much waits at each stage, and since when. A time in the future means that nothing is due yet."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from judgecore.store.ingest import buffer
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.queues.outbox import outbox
from judgecore.store.queues.schedule import schedule


class Lag(NamedTuple):
    items: int
    waiting_since: float | None


def deciding(connection: Connection) -> Lag:
    """Measures from when traces became due, since a trace is not late while more spans may arrive."""
    return Lag(
        buffer.undecided(connection),
        connection.scalar(select(func.min(buffer.waiting.c.due_at)).where(~buffer.waiting.c.decided)),
    )


def judging(connection: Connection, rubrics: Collection[str], urgent: Collection[str]) -> tuple[Lag, Lag]:
    """Returns the lag of the urgent jobs, and that of the jobs for which a batch API may take a day."""
    is_urgent = (jobs.c.rubric.in_(urgent) & ~jobs.c.batch).label("is_urgent")
    query = select(is_urgent, func.count(), func.min(jobs.c.created_at))
    query = query.where(IS_LIVE, jobs.c.rubric.in_(rubrics)).group_by(is_urgent)
    found = {bool(row[0]): Lag._make(row[1:]) for row in connection.execute(query)}
    return found.get(True, Lag(0, None)), found.get(False, Lag(0, None))


def delivering(connection: Connection, queue: str) -> Lag:
    """Measures from due times, which are indexed, and by which a refused item is not late until its next try."""
    query = select(func.count(), func.min(outbox.c.due_at)).where(outbox.c.sink == queue)
    return Lag._make(connection.execute(query).one())


def scheduling(connection: Connection, names: Collection[str], now: float) -> Lag:
    query = select(func.count(), func.min(schedule.c.due_at))
    return Lag._make(connection.execute(query.where(schedule.c.name.in_(names), schedule.c.due_at <= now)).one())
