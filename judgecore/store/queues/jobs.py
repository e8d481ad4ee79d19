"""The queue of judging jobs. A job is waiting, sent to the broker, running under a lease, orphaned or set aside.

Whatever its state, `due_at` is when it is next sent, so a lost message or a dead worker only delays it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    Select,
    Table,
    Text,
    UniqueConstraint,
    bindparam,
    delete,
    func,
    select,
    update,
)

from judgecore.store.queues import workers
from judgecore.store.sql import AnyText, Document, RowId, among, hold_lock, insert_rows, metadata
from judgecore.verdict import Verdict

jobs = Table(
    "jobs",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("trace_id", Text, nullable=False),
    Column("rubric", Text, nullable=False),
    # Set by `backfill`, so that a worker still on the rubric's last version leaves the job alone.
    Column("version", Text),
    Column("state", Text, nullable=False),
    Column("due_at", Double),
    Column("created_at", Double, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("export", Boolean, nullable=False),
    Column("batch", Boolean, nullable=False),
    Column("owner", Text),
    Column("error", AnyText),
    Column("escalated", Document(Verdict)),
    UniqueConstraint("trace_id", "rubric", name="uq_jobs_trace_id_rubric"),
    Index(None, "state", "due_at"),
    # An id in a stale message must never come to mean another job.
    sqlite_autoincrement=True,
)


_IN_TIER = {False: jobs.c.escalated.is_(None), True: jobs.c.escalated.is_not(None)}
# With an index for each tier, finding one queue's due jobs never means reading through another's backlog.
for _name, _where in (("ix_jobs_first", _IN_TIER[False]), ("ix_jobs_escalated", _IN_TIER[True])):
    Index(_name, jobs.c.rubric, jobs.c.due_at, sqlite_where=_where, postgresql_where=_where)


class JobQueue(NamedTuple):
    """One rubric's jobs for one tier."""

    rubric: str
    escalated: bool


class Job(NamedTuple):
    """`escalated` is the pending verdict, once the cheap tier has answered and the strong tier is needed."""

    id: int
    trace_id: str
    rubric: str
    state: str
    due_at: float | None
    created_at: float
    tries: int
    export: bool
    batch: bool
    error: str | None
    escalated: Verdict | None

    @property
    def queue(self) -> JobQueue:
        return JobQueue(self.rubric, self.escalated is not None)


class _Versioned(Protocol):
    @property
    def version(self) -> str: ...


Rubrics = Mapping[str, _Versioned]


class JobBacklog(NamedTuple):
    jobs: int
    oldest_at: float | None
    error: str | None


_IDS = select(jobs.c.id)
_SET_ASIDE = jobs.c.state == "set_aside"
IS_DISPATCHED = jobs.c.state.in_(["sent", "running"])
IS_LIVE = jobs.c.state.not_in(["set_aside", "orphaned"])


def add(
    connection: Connection,
    trace_ids: Iterable[str],
    rubrics: Collection[str],
    now: float,
    export: bool = True,
    batch: bool = False,
    version: str | None = None,
) -> None:
    names = ("trace_id", "rubric", "version", "state", "due_at", "created_at", "tries", "export", "batch")
    rows = [(key, name, version, "waiting", now, now, 0, export, batch) for key in trace_ids for name in rubrics]
    repinned = "ON CONFLICT (trace_id, rubric) DO UPDATE SET version = excluded.version WHERE jobs.version IS NOT NULL"
    insert_rows(connection, jobs, rows, repinned, names)


def remove_set_aside(connection: Connection, trace_ids: Collection[str], rubric: str) -> None:
    connection.execute(
        delete(jobs).where(among(connection, jobs.c.trace_id, trace_ids), jobs.c.rubric == rubric, _SET_ASIDE)
    )


def restart(connection: Connection, trace_id: str, now: float) -> None:
    """Replaces a trace's jobs with new ones, so that the results of those now running are dropped."""
    for job in connection.execute(delete(jobs).where(jobs.c.trace_id == trace_id, ~_SET_ASIDE).returning(jobs)).all():
        add(connection, [trace_id], [job.rubric], now, job.export, job.batch, job.version)


def _under(rubrics: Rubrics) -> ColumnElement[bool]:
    return jobs.c.rubric.in_(rubrics) & _suits([rubric.version for rubric in rubrics.values()])


def _suits(versions: Collection[str]) -> ColumnElement[bool]:
    return jobs.c.version.is_(None) | jobs.c.version.in_(versions)


def _in(queue: JobQueue) -> ColumnElement[bool]:
    return (jobs.c.rubric == queue.rubric) & _IN_TIER[queue.escalated]


def _due(queue: JobQueue, versions: Collection[str], now: float) -> Select[int]:
    return _IDS.where(_in(queue), jobs.c.due_at <= now, _suits(versions)).order_by(jobs.c.due_at)


def any_due(connection: Connection, queue: JobQueue, versions: Collection[str], now: float) -> bool:
    return connection.scalar(_due(queue, versions, now).limit(1)) is not None


def count_dispatched(connection: Connection, queue: JobQueue, now: float) -> int:
    """Counts the queue's jobs that are with the broker or the workers."""
    query = select(jobs.c.rubric, _IN_TIER[True], func.count()).where(IS_DISPATCHED, jobs.c.due_at > now)
    # Given the queue as a condition, SQLite would walk its index through every job that is backing off.
    rows = connection.execute(query.group_by(jobs.c.rubric, _IN_TIER[True]))
    return sum(count for rubric, escalated, count in rows if (rubric, escalated) == queue)


def mark_sent(
    connection: Connection, queue: JobQueue, versions: Collection[str], now: float, until: float, most_out: int
) -> list[int]:
    """Picks the queue's jobs longest due, so that at most `most_out` are with the broker or the workers."""
    hold_lock(connection, "dispatch")
    room = max(most_out - count_dispatched(connection, queue, now), 0)
    return _update_unlocked(connection, _due(queue, versions, now).limit(room), state="sent", due_at=until)


def queues_of(connection: Connection, ids: Collection[int]) -> dict[int, JobQueue]:
    query = select(jobs.c.id, jobs.c.rubric, _IN_TIER[True]).where(among(connection, jobs.c.id, ids))
    return {job_id: JobQueue(rubric, escalated) for job_id, rubric, escalated in connection.execute(query)}


def _update_unlocked(connection: Connection, wanted: Select[int], **values: Any) -> list[int]:
    """Skips rows that another transaction has locked, since waiting for them in this order could deadlock."""
    ids = list(connection.scalars(wanted.with_for_update(skip_locked=True)).all())
    if ids:
        connection.execute(update(jobs).where(among(connection, jobs.c.id, ids)).values(values))
    return ids


def claim(
    connection: Connection, ids: Collection[int], rubrics: Rubrics, owner: str, now: float, until: float
) -> list[Job]:
    """Leases the jobs to `owner`. If several workers were sent the same job, only one gets it."""
    free = among(connection, jobs.c.id, ids) & _under(rubrics) & ((jobs.c.state == "sent") | (jobs.c.due_at <= now))
    claimed = _update_unlocked(
        connection, _IDS.where(free), state="running", owner=owner, due_at=until, tries=jobs.c.tries + 1
    )
    return _find(connection, among(connection, jobs.c.id, claimed)) if claimed else []


def hand_back(connection: Connection, ids: Collection[int], now: float) -> None:
    _update_unlocked(
        connection, _IDS.where(among(connection, jobs.c.id, ids), jobs.c.state == "sent"), state="waiting", due_at=now
    )


def with_those_of_workers(connection: Connection, rubrics: Rubrics, now: float) -> Rubrics:
    """Returns `rubrics` together with those that only some running worker has."""
    return {capacity.rubric: capacity for capacity in workers.queue_capacities(connection, now)} | dict(rubrics)


def mark_orphans(connection: Connection, rubrics: Rubrics, before: float) -> None:
    """Marks overdue jobs of a removed rubric, so that they keep no budget or transcript. They run if it returns."""
    is_orphan = (jobs.c.due_at < before) & IS_LIVE & ~_under(with_those_of_workers(connection, rubrics, before))
    _update_unlocked(connection, _IDS.where(is_orphan), state="orphaned")


def count_without_rubric(connection: Connection, rubrics: Rubrics) -> dict[str, int]:
    """The jobs that `backlog` leaves out because their rubric, or their version of it, is not among `rubrics`."""
    query = select(jobs.c.rubric, func.count()).where(~_SET_ASIDE, ~_under(rubrics)).group_by(jobs.c.rubric)
    return dict(connection.execute(query).all())


def _held_by(owner: str) -> ColumnElement[bool]:
    return (jobs.c.state == "running") & (jobs.c.owner == owner)


def renew(connection: Connection, ids: Collection[int], owner: str, until: float) -> None:
    _update_unlocked(connection, _IDS.where(among(connection, jobs.c.id, ids), _held_by(owner)), due_at=until)


def release_all(connection: Connection, owner: str, now: float) -> None:
    _update_unlocked(connection, _IDS.where(_held_by(owner)), state="waiting", due_at=now, tries=jobs.c.tries - 1)


def lock_held(connection: Connection, ids: Collection[int], owner: str) -> set[int]:
    """Locks the jobs that this worker still owns, which leaves out those erased, restarted or taken over."""
    query = _IDS.where(among(connection, jobs.c.id, ids), jobs.c.owner == owner).order_by(jobs.c.id)
    return set(connection.scalars(query.with_for_update()))


def save(connection: Connection, changed: Sequence[Job], *fields: str) -> None:
    if changed:
        rows = [{"job": job.id} | {name: getattr(job, name) for name in fields} for job in changed]
        connection.execute(update(jobs).where(jobs.c.id == bindparam("job")), rows)


def remove(connection: Connection, ids: Collection[int]) -> None:
    if ids:
        connection.execute(delete(jobs).where(among(connection, jobs.c.id, ids)))


def _find(connection: Connection, wanted: ColumnElement[bool]) -> list[Job]:
    rows = connection.execute(select(*jobs.c[Job._fields]).where(wanted))
    return sorted(map(Job._make, rows), key=lambda job: job.id)


def of_traces(connection: Connection, trace_ids: Collection[str]) -> list[Job]:
    return _find(connection, among(connection, jobs.c.trace_id, trace_ids))


def set_aside(connection: Connection) -> list[Job]:
    return _find(connection, _SET_ASIDE)


def count_set_aside(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_SET_ASIDE)).scalar_one()


def backlog(connection: Connection, rubrics: Rubrics | None = None) -> JobBacklog:
    """Leaves out jobs that are set aside."""
    query = select(func.count(), func.min(jobs.c.created_at), func.max(jobs.c.error)).where(~_SET_ASIDE)
    return JobBacklog(*connection.execute(query if rubrics is None else query.where(_under(rubrics))).one())


def escalation_backlog(connection: Connection, rubric: str) -> JobBacklog:
    """Counts the rubric's jobs that wait for the strong tier."""
    query = select(func.count(), func.min(jobs.c.created_at), func.max(jobs.c.error))
    return JobBacklog(
        *connection.execute(query.where(jobs.c.rubric == rubric, jobs.c.escalated.is_not(None), IS_LIVE)).one()
    )


def end_backoff(connection: Connection, trace_ids: Collection[str], rubrics: Rubrics, now: float) -> list[int]:
    """Ends any back-off of the traces' jobs, and returns the ids of all that are not set aside."""
    wanted = among(connection, jobs.c.trace_id, trace_ids) & _under(rubrics) & ~_SET_ASIDE
    _update_unlocked(connection, _IDS.where(wanted, jobs.c.state == "waiting"), due_at=now)
    return list(connection.scalars(_IDS.where(wanted)))


def due_times(connection: Connection, ids: Collection[int]) -> list[tuple[int, float]]:
    rows = connection.execute(select(jobs.c.id, jobs.c.due_at).where(among(connection, jobs.c.id, ids), ~_SET_ASIDE))
    return [(job_id, due_at) for job_id, due_at in rows]
