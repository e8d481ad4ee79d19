"""How far the verdicts lag behind the traces."""

from sqlalchemy import Connection, func, select

from judgecore.store.jobs import IS_LIVE, jobs
from judgecore.store.samples import samples


def oldest(connection: Connection, rubric: str, since: float, passing_over: int) -> tuple[float, float] | None:
    """The trace's time and the job's, for the oldest trace from `since` that awaits the first tier, but for a few."""
    query = (
        select(samples.c.traced_at, jobs.c.created_at)
        .join_from(jobs, samples, jobs.c.trace_id == samples.c.trace_id)
        .where(jobs.c.rubric == rubric, IS_LIVE, jobs.c.escalated.is_(None))
        # The sum keeps SQLite from walking every sample in time order to find the few with a job.
        .where(samples.c.traced_at + 0 >= since)
        .order_by(samples.c.traced_at + 0)
    )
    row = connection.execute(query.offset(passing_over).limit(1)).first()
    return (row.traced_at, row.created_at) if row else None


def last_arrival(connection: Connection) -> float:
    return connection.scalar(select(func.max(samples.c.arrived_at))) or 0
