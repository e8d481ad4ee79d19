"""Deletes what is held about traces, on request or with age."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, exists, select

from judgecore.store import search
from judgecore.store.database import Database
from judgecore.store.decisions import decisions
from judgecore.store.jobs import IS_LIVE, jobs
from judgecore.store.pulled import pulled
from judgecore.store.samples import LONGEST_USER_ID, samples, trace_users
from judgecore.store.schema import all_tables


def traces_of_user(connection: Connection, user_id: str) -> list[str]:
    query = select(trace_users.c.trace_id).where(trace_users.c.user_id == user_id[:LONGEST_USER_ID])
    return list(connection.scalars(query))


def erase(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Returns the traces of which anything was held.

    The records that it was decided and pulled stay: they hold no text, and keep the trace from coming back.
    """
    # Jobs go first. That waits for a worker that is storing a verdict, and keeps any other from doing so.
    tables = [
        jobs,
        *(table for table in all_tables() if "trace_id" in table.c and table not in (jobs, decisions, pulled)),
    ]
    found: set[str] = set()
    for table in tables:
        statement = delete(table).where(table.c.trace_id.in_(trace_ids)).returning(table.c.trace_id)
        found.update(connection.scalars(statement))
    return found


def scrub(database: Database) -> None:
    """Removes the copies of erased rows that the search index and SQLite's write-ahead log still have."""
    with database.write() as connection:
        search.purge(connection)
    if database.file:
        with database.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def expire_transcripts(connection: Connection, before: float, limit: int) -> int:
    """Spares those that are still to be judged, so that an outage delays verdicts and loses none."""
    unjudged = exists().where(jobs.c.trace_id == samples.c.trace_id, IS_LIVE)
    old = list(
        connection.scalars(select(samples.c.trace_id).where(samples.c.arrived_at < before, ~unjudged).limit(limit))
    )
    for table in (jobs, samples):
        connection.execute(delete(table).where(table.c.trace_id.in_(old)))
    return len(old)


def expire_decisions(connection: Connection, before: float, limit: int) -> int:
    old = select(decisions.c.trace_id).where(~decisions.c.lasting, decisions.c.decided_at < before).limit(limit)
    return connection.execute(delete(decisions).where(decisions.c.trace_id.in_(old))).rowcount
