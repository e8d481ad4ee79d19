"""Gives verdicts the fingerprint of their request, and stores the bursts that the statistical tests leave out."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, Text, inspect

revision = "0010"
down_revision = "0009"

_SUMS_KEY = ("dimension", "rubric", "rubric_version", "judge_version", "hour", "value")


def upgrade() -> None:
    op.add_column("verdicts", Column("request_fingerprint", Text))
    op.create_table(
        "burst_days",
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, primary_key=True),
        Column("day", BigInteger, primary_key=True),
        Column("judgments", Double, nullable=False),
        Column("bursts", Text, nullable=False),
    )
    op.create_table(
        "burst_verdicts",
        *(Column(name, Text, primary_key=True) for name in ("trace_id", "rubric", "rubric_version")),
        Column("day", BigInteger, nullable=False),
        Column("place", Integer, nullable=False),
        Index("ix_burst_verdicts_rubric_rubric_version_day_place", "rubric", "rubric_version", "day", "place"),
    )
    rollup_columns = (column["name"] for column in inspect(op.get_bind()).get_columns("rollups"))
    op.create_table(
        "burst_sums",
        *(Column(name, BigInteger if name == "hour" else Text, primary_key=True) for name in _SUMS_KEY),
        *(Column(name, Double, nullable=False) for name in rollup_columns if name not in (*_SUMS_KEY, "judged_at")),
        sqlite_with_rowid=False,
    )
