"""Jobs are dispatched by rubric and tier, to the workers that can do them."""

from alembic import op
from sqlalchemy import Column, Text, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workers", Column("queues", Text))
    op.drop_index("ix_jobs_due_at", "jobs")
    for name, condition in (("ix_jobs_first", "escalated IS NULL"), ("ix_jobs_escalated", "escalated IS NOT NULL")):
        where = text(condition)
        op.create_index(name, "jobs", ["rubric", "due_at"], sqlite_where=where, postgresql_where=where)
