"""Adds end users' feedback, and marks a database that already has traffic as past its first traces."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "feedback",
        Column("trace_id", Text, primary_key=True),
        Column("conversation_id", Text, primary_key=True),
        Column("value", Text, nullable=False),
        Column("comment", Text),
        Column("user_id", Text, index=True),
        Column("received_at", Double, nullable=False, index=True),
        Column("ever_down", Boolean, nullable=False),
        Column("in_time", Boolean, nullable=False),
        Column("unmatched_since", Double),
    )
    for name, column, is_set in (
        ("ix_feedback_unmatched_since", "unmatched_since", text("unmatched_since IS NOT NULL")),
        ("ix_feedback_comments", "received_at", text("comment IS NOT NULL")),
    ):
        op.create_index(name, "feedback", [column], sqlite_where=is_set, postgresql_where=is_set)
    op.execute(
        """INSERT INTO state (name, value) SELECT 'first_traces', '{"left": 0, "trace_ids": []}'
        WHERE EXISTS (SELECT 1 FROM traffic) OR EXISTS (SELECT 1 FROM waiting)"""
    )
