"""Adds what is needed to share the buffer between services, count late spans, queue jobs by tier and judge again."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, LargeBinary, Text, text, true

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("waiting", Column("service", Text, nullable=False, server_default=""))
    op.add_column("waiting", Column("has_llm", Boolean, nullable=False, server_default=true()))
    op.add_column("decisions", Column("span_ids", LargeBinary))
    op.add_column("decisions", Column("late_spans", Integer, nullable=False, server_default="0"))
    op.add_column("decisions", Column("called_service", Text, nullable=False, server_default=""))
    op.add_column("workers", Column("queues", Text))
    op.drop_index("ix_jobs_due_at", "jobs")
    for name, condition in (("ix_jobs_first", "escalated IS NULL"), ("ix_jobs_escalated", "escalated IS NOT NULL")):
        where = text(condition)
        op.create_index(name, "jobs", ["rubric", "due_at"], sqlite_where=where, postgresql_where=where)
    op.create_table(
        "rejudging",
        *(Column(name, Text, primary_key=True) for name in ("trace_id", "rubric", "rubric_version", "judge_version")),
        Column("probability", Double, nullable=False),
        Column("place", Double, nullable=False),
        Column("done", Boolean, nullable=False),
    )
