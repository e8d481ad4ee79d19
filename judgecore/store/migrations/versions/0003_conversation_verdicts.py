"""Lets verdicts be found by conversation and by user, and lets a conversation's later verdict replace an earlier."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from alembic import op
from sqlalchemy import Boolean, Column, Connection, Text, false, text

revision = "0003"
down_revision = "0002"

_INDEXED = ("conversation_id", "user_id", "conversation_key")
_LONGEST_ID = 500
# Adding an empty string keeps SQLite from looking for the row among all those of its rubric.
_SAME_VERDICT = "trace_id = :trace_id AND rubric || '' = :rubric AND rubric_version = :rubric_version"


def upgrade() -> None:
    for name in _INDEXED:
        op.add_column("verdicts", Column(name, Text))
    op.add_column("verdicts", Column("replaced", Boolean, nullable=False, server_default=false()))
    op.add_column("verdicts", Column("also_counted", Text))
    _fill_in_verdicts(op.get_bind())
    _fill_in_escalated_jobs(op.get_bind())
    for name in _INDEXED:
        where = text(f"{name} IS NOT NULL")
        op.create_index(f"ix_verdicts_{name}", "verdicts", [name], sqlite_where=where, postgresql_where=where)


def _fill_in_verdicts(connection: Connection) -> None:
    """The conversation id is in each verdict's JSON, and the user id was kept beside it for erasure."""
    set_ids = "UPDATE verdicts SET verdict = :verdict, conversation_id = :conversation, user_id = :user"
    for rows in _verdicts_with_ids(connection):
        connection.execute(text(f"{set_ids} WHERE {_SAME_VERDICT}"), [_changes(row) for row in rows])


def _verdicts_with_ids(connection: Connection) -> Iterator[Sequence[Any]]:
    query = text(
        "SELECT trace_id, rubric, rubric_version, verdict, trace_users.user_id "
        "FROM verdicts LEFT JOIN trace_users USING (trace_id) "
        "WHERE (verdicts.trace_id, rubric, rubric_version) > (:trace_id, :rubric, :rubric_version) "
        "AND (trace_users.user_id IS NOT NULL OR verdict LIKE :has_conversation) "
        "ORDER BY verdicts.trace_id, rubric, rubric_version LIMIT 2000"
    ).bindparams(has_conversation='%"conversation_id":"%')
    last = dict.fromkeys(("trace_id", "rubric", "rubric_version"), "")
    while rows := connection.execute(query, last).all():
        yield rows
        last = dict(zip(last, rows[-1], strict=False))


def _changes(row: Any) -> dict[str, Any]:
    verdict = orjson.loads(row.verdict) | {"user_id": row.user_id}
    ids = {"conversation": verdict.get("conversation_id"), "user": row.user_id}
    return {
        **row._asdict(),
        **{name: value and value[:_LONGEST_ID].replace("\0", "\ufffd") for name, value in ids.items()},
        "verdict": orjson.dumps(verdict).decode(),
    }


def _fill_in_escalated_jobs(connection: Connection) -> None:
    """The finished verdict is made from the job's copy of the pending one."""
    connection.exec_driver_sql(
        "UPDATE jobs SET escalated = verdicts.verdict FROM verdicts WHERE jobs.escalated IS NOT NULL "
        "AND verdicts.trace_id = jobs.trace_id AND verdicts.rubric = jobs.rubric AND verdicts.status = 'pending'"
    )
