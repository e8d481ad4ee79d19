"""Gives each verdict its position in the order of judging."""

from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0012"
down_revision = "0011"

# PostgreSQL's JSON functions refuse a document that has an escaped NUL anywhere in it.
_JUDGED_AT = {
    "postgresql": """substring(verdict FROM '"judged_at":([0-9.e+-]+)')::float8""",
    "sqlite": "json_extract(verdict, '$.judged_at')",
}


def upgrade() -> None:
    connection = op.get_bind()
    dialect = connection.dialect.name
    row = "ctid" if dialect == "postgresql" else "rowid"
    op.add_column("verdicts", Column("position", BigInteger))
    count = connection.exec_driver_sql(
        f"""UPDATE verdicts SET position = numbered.number
        FROM (
            SELECT {row} AS its,
                row_number() OVER (ORDER BY {_JUDGED_AT[dialect]}, trace_id, rubric, rubric_version) AS number
            FROM verdicts
        ) numbered WHERE verdicts.{row} = numbered.its"""
    ).rowcount
    op.create_index("ix_verdicts_position", "verdicts", ["position"])
    if count:
        op.execute(f"INSERT INTO state (name, value) VALUES ('verdict_positions', '{count}')")
    if dialect == "postgresql":
        op.execute("CREATE SEQUENCE verdict_positions MINVALUE 0")
        op.execute("SELECT setval('verdict_positions', 0)")
