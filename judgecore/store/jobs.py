"""Judging still to be done. A job is waiting, sent to the broker, running under a lease, or set aside.

Whatever its state, `due_at` is when it is next sent, so a lost message or a dead worker only delays it.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from judgecore.store.sql import AnyText, Document, RowId, metadata, upsert
from judgecore.verdict import Verdict

jobs = Table(
    "jobs",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("trace_id", Text, nullable=False),
    Column("rubric", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("due_at", Double, index=True),
    Column("created_at", Double, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("export", Boolean, nullable=False),
    Column("owner", Text),
    Column("error", AnyText),
    Column("escalated", Document(Verdict)),
    UniqueConstraint("trace_id", "rubric", name="uq_jobs_trace_id_rubric"),
    Index(None, "state", "due_at"),
    # An id in a stale message must never come to mean another job.
    sqlite_autoincrement=True,
)


class Job(NamedTuple):
    """`escalated` is the pending verdict, once the first tier has been paid for."""

    id: int
    trace_id: str
    rubric: str
    tries: int
    export: bool
    error: str | None
    escalated: Verdict | None


_JOB = [jobs.c[name] for name in Job._fields]


def add(connection: Connection, trace_ids: Iterable[str], rubrics: Collection[str], now: float, export: bool) -> None:
    shared = {"state": "waiting", "due_at": now, "created_at": now, "tries": 0, "export": export}
    rows = [shared | {"trace_id": trace_id, "rubric": rubric} for trace_id in trace_ids for rubric in rubrics]
    if rows:
        connection.execute(upsert(connection, jobs).on_conflict_do_nothing(), rows)
