"""Adds the hourly sums by which the strong tier's random reviews correct the pass rate."""

from alembic import op
from sqlalchemy import Column, Double

revision = "0004"
down_revision = "0003"

_REVIEW_SUMS = (
    "checked_w",
    "overturned_w",
    "unreviewed_w",
    "review_u",
    "review_uu",
    "review_overturned_u",
    "review_overturned_uu",
    "review_score_shift_u",
)


def upgrade() -> None:
    for name in ("unaudited_w", *(f"{label}_{name}" for label in ("passes", "fails") for name in _REVIEW_SUMS)):
        op.add_column("rollups", Column(name, Double, nullable=False, server_default="0"))
    op.execute("UPDATE rollups SET unaudited_w = first_w - doubt_waiting_w - doubt_done_w - bottom_w - audit_w")
