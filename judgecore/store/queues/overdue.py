"""Measures how much work waits at each stage of the pipeline, and finds what has waited too long."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from judgecore.store.ingest import buffer
from judgecore.store.ingest.buffer import waiting
from judgecore.store.ingest.pulled import pulled
from judgecore.store.queues.inline_buffer import inline_traces
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.queues.outbox import outbox
from judgecore.store.queues.schedule import schedule
from judgecore.times import DAY

# A trace that is due sooner than this is being tried, and is not waiting for more spans.
_SAMPLERS_LEASE_SECONDS = 15
# A batch API answers or gives up within a day, and the strong tier may take a second one.
_LONGEST_BATCH_WAIT_SECONDS = 3 * DAY


class OldItems(NamedTuple):
    """`since` is None if there are none."""

    items: int
    since: float | None
    error: str | None = None


class OldJobs(NamedTuple):
    """`may_wait` marks jobs that are rightly waiting for a batch API."""

    rubric: str
    escalated: bool
    may_wait: bool
    error: str | None
    items: int
    since: float


def traces(connection: Connection, before: float, longest_wait: float, now: float) -> OldItems:
    """Counts the undecided traces that no sampler takes, or that are retried again and again."""
    is_retried = (waiting.c.last_seen_at < before - longest_wait) & (waiting.c.due_at <= now + _SAMPLERS_LEASE_SECONDS)
    query = select(func.count(), func.min(waiting.c.last_seen_at))
    return OldItems(
        *connection.execute(query.where(~waiting.c.decided, (waiting.c.due_at < before) | is_retried)).one()
    )


def held_traces(connection: Connection, before: float) -> OldItems:
    query = select(func.count(), func.min(inline_traces.c.due_at)).where(inline_traces.c.due_at < before)
    return OldItems(*connection.execute(query).one())


def judging_jobs(
    connection: Connection, rubrics: Collection[str], batched: Collection[str], before: float
) -> list[OldJobs]:
    """`batched` names the rubrics whose jobs all go to a batch API."""
    may_wait = (
        (jobs.c.batch | jobs.c.rubric.in_(batched))
        & (jobs.c.due_at >= before)
        & (jobs.c.created_at > before - _LONGEST_BATCH_WAIT_SECONDS)
    )
    # Another process's settings may lack a rubric that these have, and it then takes the jobs for orphans.
    is_wanted = IS_LIVE | ((jobs.c.state == "orphaned") & jobs.c.version.is_(None))
    old = select(
        jobs.c.rubric,
        jobs.c.escalated.is_not(None).label("escalated"),
        may_wait.label("may_wait"),
        jobs.c.error,
        jobs.c.created_at,
    ).where(is_wanted, jobs.c.rubric.in_(rubrics), jobs.c.created_at < before)
    *kind, created_at = old.subquery().c
    groups = select(*kind, func.count(), func.min(created_at)).group_by(*kind)
    return list(map(OldJobs._make, connection.execute(groups)))


def deliveries(connection: Connection, queue: str, before: float, moved_at: float) -> OldItems:
    """Leaves out items that the sink refused and has since passed over, since the queue itself works."""
    query = select(func.count(), func.min(outbox.c.created_at), func.max(outbox.c.error)).where(
        outbox.c.sink == queue,
        outbox.c.created_at < before,
        (outbox.c.refusals == 0) | (outbox.c.created_at > moved_at),
    )
    return OldItems(*connection.execute(query).one())


def unfetched_traces(connection: Connection, source: str, before: float) -> OldItems:
    query = select(func.count(), func.min(pulled.c.changed_at))
    query = query.where(pulled.c.source == source, pulled.c.check_at.is_not(None), pulled.c.changed_at < before)
    return OldItems(*connection.execute(query).one())


class Lag(NamedTuple):
    items: int
    waiting_since: float | None


def deciding_lag(connection: Connection) -> Lag:
    """Measures from when traces became due, since a trace is not late while more spans may arrive."""
    return Lag(
        buffer.undecided(connection),
        connection.scalar(select(func.min(buffer.waiting.c.due_at)).where(~buffer.waiting.c.decided)),
    )


def judging_lag(connection: Connection, rubrics: Collection[str], urgent: Collection[str]) -> tuple[Lag, Lag]:
    """Returns the lag of the urgent jobs, and that of the jobs for which a batch API may take a day."""
    is_urgent = (jobs.c.rubric.in_(urgent) & ~jobs.c.batch).label("is_urgent")
    query = select(is_urgent, func.count(), func.min(jobs.c.created_at))
    query = query.where(IS_LIVE, jobs.c.rubric.in_(rubrics)).group_by(is_urgent)
    found = {bool(row[0]): Lag._make(row[1:]) for row in connection.execute(query)}
    return found.get(True, Lag(0, None)), found.get(False, Lag(0, None))


def delivery_lag(connection: Connection, queue: str) -> Lag:
    """Measures from due times, which are indexed, and by which a refused item is not late until its next try."""
    query = select(func.count(), func.min(outbox.c.due_at)).where(outbox.c.sink == queue)
    return Lag._make(connection.execute(query).one())


def schedule_lag(connection: Connection, names: Collection[str], now: float) -> Lag:
    query = select(func.count(), func.min(schedule.c.due_at))
    return Lag._make(connection.execute(query.where(schedule.c.name.in_(names), schedule.c.due_at <= now)).one())
