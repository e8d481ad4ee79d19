"""Keeps a row for each verdict that fails now, in step with the table of verdicts. The rows hold no reasoning."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Double, Index, Integer, Table, Text, bindparam, delete, false

from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.sql import AnyText, Document, insert_rows, metadata
from judgecore.store.verdicts.search_index.search import IDENTITY
from judgecore.verdict import Verdict

# The primary key begins with the rubric and the time, so that the failures of a window are read as one range.
failures = Table(
    "failures",
    metadata,
    Column("rubric", Text, primary_key=True),
    Column("traced_at", Double, primary_key=True),
    Column("trace_id", Text, primary_key=True, index=True),
    Column("rubric_version", Text, primary_key=True),
    Column("judge_version", Text, nullable=False),
    # This is 1 / the sampling probability of the verdict.
    Column("weight", Double, nullable=False),
    # This is below 1 only where the cheap tier passed the verdict and a random review by the strong tier failed it.
    Column("review_probability", Double, nullable=False),
    Column("stratum", Text, nullable=False),
    Column("segments", Document(dict[str, str]), nullable=False),
    Column("failed_tools", Document(tuple[str, ...]), nullable=False),
    Column("user_id", AnyText),
    Column("conversation_id", AnyText),
    # The sorting job next looks at the row at this time. It is null when there is nothing more to do.
    Column("due_at", Double),
    # The probability of being sorted is stored before the draw. A sorted failure stands for `weight` divided by it.
    Column("sort_probability", Double),
    # This is null until the failure is sorted, and `OTHER_MODE` if it fits none. It never names a merged mode.
    Column("mode_id", Integer),
    # This counts the replies that gave no usable answer for the failure.
    Column("tries", Integer, nullable=False, server_default="0"),
    # This is set once the failure has had a chance to be part of a new mode.
    Column("examined", Boolean, nullable=False, server_default=false()),
    Index(None, "rubric", "mode_id", "traced_at"),
    sqlite_with_rowid=False,
)
_IS_WAITING = failures.c.due_at.is_not(None)
Index(None, *failures.c["rubric", "traced_at", "due_at"], sqlite_where=_IS_WAITING, postgresql_where=_IS_WAITING)
_WRITTEN = [each.name for each in failures.c if each.name not in ("sort_probability", "mode_id", "tries", "examined")]


def is_failure(verdict: Verdict) -> bool:
    """A pending verdict counts by its cheap judgment, until the strong tier has answered."""
    return verdict.final.passed is False and not verdict.replaced


def add(connection: Connection, stored: Sequence[Verdict]) -> None:
    """Adds the failures among verdicts that have just been stored. One that is already there keeps its mode."""
    insert_rows(connection, failures, map(_row, filter(is_failure, stored)), "ON CONFLICT DO NOTHING", _WRITTEN)


def remove(connection: Connection, gone: Sequence[Verdict]) -> None:
    """Removes the rows of verdicts that have just been deleted, replaced or overturned."""
    # The sorting job locks rows in the same order, so that the two cannot deadlock.
    if failing := sorted(filter(is_failure, gone), key=lambda verdict: verdict.identity):
        names = (*IDENTITY, "traced_at")
        statement = delete(failures).where(*(failures.c[name] == bindparam(name) for name in names))
        keys = [dict(zip(names, (*verdict.identity, verdict.traced_at), strict=True)) for verdict in failing]
        connection.execute(statement, keys)


def _row(verdict: Verdict) -> tuple[Any, ...]:
    key = (verdict.rubric, verdict.traced_at, verdict.subject_id, verdict.rubric_version)
    where = (verdict.stratum, verdict.segments, sorted(set(verdict.failed_tools)))
    ids = (each and each[:LONGEST_USER_ID] for each in (verdict.user_id, verdict.conversation_id))
    review_probability = (verdict.first.passed and verdict.review_probability) or 1.0
    return (
        *key,
        verdict.judge_version,
        1 / verdict.sampling_probability,
        review_probability,
        *where,
        *ids,
        verdict.judged_at,
    )
