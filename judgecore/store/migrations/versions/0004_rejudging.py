"""Adds the stored traces that were drawn to be judged again."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "rejudging",
        *(Column(name, Text, primary_key=True) for name in ("trace_id", "rubric", "rubric_version", "judge_version")),
        Column("probability", Double, nullable=False),
        Column("place", Double, nullable=False),
        Column("done", Boolean, nullable=False),
    )
