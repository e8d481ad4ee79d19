"""Notes whose trace each buffered one is, and which spans a decision was based on."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, LargeBinary, Text, true

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("waiting", Column("service", Text, nullable=False, server_default=""))
    op.add_column("waiting", Column("has_llm", Boolean, nullable=False, server_default=true()))
    op.add_column("decisions", Column("span_ids", LargeBinary))
    op.add_column("decisions", Column("late_spans", Integer, nullable=False, server_default="0"))
    op.add_column("decisions", Column("called_service", Text, nullable=False, server_default=""))
