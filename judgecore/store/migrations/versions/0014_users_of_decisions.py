"""Gives each sampling decision its trace's user."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("decisions", Column("user_id", Text))
