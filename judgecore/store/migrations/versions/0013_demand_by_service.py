"""Counts the demand for judging by service, together with how much of it was sampled."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text, text

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    # SQLite cannot change a primary key, so the table is made again. It holds four days of ten-minute slots.
    query = text("SELECT slot, '' AS service, failed_tools, others, failed_tools + others AS sampled FROM demand")
    rows = [dict(row) for row in op.get_bind().execute(query).mappings()]
    op.drop_table("demand")
    demand = op.create_table(
        "demand",
        Column("slot", BigInteger, primary_key=True),
        Column("service", Text, primary_key=True),
        *(Column(name, Double, nullable=False) for name in ("failed_tools", "others", "sampled")),
    )
    op.bulk_insert(demand, rows)
