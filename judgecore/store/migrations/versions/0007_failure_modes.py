"""Adds the failure modes, and a row for each stored verdict that fails, so that it is sorted into one."""

from typing import Any

import orjson
from alembic import op
from sqlalchemy import Boolean, Column, Connection, Double, Integer, Table, Text, false, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "failure_modes",
        Column("id", Integer, primary_key=True),
        Column("rubric", Text, nullable=False, index=True),
        Column("name", Text, nullable=False),
        Column("definition", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("initial", Boolean, nullable=False),
        Column("state", Text, nullable=False),
        Column("changed_at", Double, nullable=False),
        Column("merged_into", Integer),
        sqlite_autoincrement=True,
    )
    failures = op.create_table(
        "failures",
        Column("rubric", Text, primary_key=True),
        Column("traced_at", Double, primary_key=True),
        Column("trace_id", Text, primary_key=True, index=True),
        Column("rubric_version", Text, primary_key=True),
        Column("judge_version", Text, nullable=False),
        Column("weight", Double, nullable=False),
        Column("review_probability", Double, nullable=False),
        Column("stratum", Text, nullable=False),
        Column("segments", Text, nullable=False),
        Column("failed_tools", Text, nullable=False),
        Column("user_id", Text),
        Column("conversation_id", Text),
        Column("due_at", Double),
        Column("sort_probability", Double),
        Column("mode_id", Integer),
        Column("tries", Integer, nullable=False, server_default="0"),
        Column("examined", Boolean, nullable=False, server_default=false()),
        sqlite_with_rowid=False,
    )
    _fill_in(op.get_bind(), failures)
    op.create_index("ix_failures_rubric_mode_id_traced_at", "failures", ["rubric", "mode_id", "traced_at"])
    waiting = text("due_at IS NOT NULL")
    columns = ["rubric", "traced_at", "due_at"]
    op.create_index(
        f"ix_failures_{'_'.join(columns)}", "failures", columns, sqlite_where=waiting, postgresql_where=waiting
    )


def _fill_in(connection: Connection, failures: Table) -> None:
    query = text(
        "SELECT trace_id, rubric, rubric_version, traced_at, stratum, segments, user_id, conversation_id, verdict "
        "FROM verdicts WHERE (trace_id, rubric, rubric_version) > (:trace_id, :rubric, :rubric_version) "
        "AND NOT replaced AND (NOT first_passed OR tier = 'strong') "
        "ORDER BY trace_id, rubric, rubric_version LIMIT 2000"
    )
    last = dict.fromkeys(("trace_id", "rubric", "rubric_version"), "")
    while rows := connection.execute(query, last).all():
        if failing := [failure for row in rows if (failure := _failure(row._asdict()))]:
            connection.execute(failures.insert(), failing)
        last = dict(zip(last, rows[-1], strict=False))


def _failure(row: dict[str, Any]) -> dict[str, Any] | None:
    verdict = orjson.loads(row.pop("verdict"))
    if (verdict.get("strong") or verdict["first"])["passed"] is not False:
        return None
    return row | {
        "judge_version": verdict["judge_version"],
        "weight": 1 / verdict["sampling_probability"],
        "review_probability": (verdict["first"]["passed"] and verdict.get("review_probability")) or 1.0,
        "failed_tools": orjson.dumps(sorted(set(verdict.get("failed_tools", ())))).decode(),
        "due_at": verdict["judged_at"],
    }
