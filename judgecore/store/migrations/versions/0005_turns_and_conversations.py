"""Adds what is needed to hold turns, and to sample and count conversations."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Text, false

revision = "0005"
down_revision = "0004"

_ROW_ID = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.add_column("waiting", Column("held", Boolean, nullable=False, server_default=false()))
    op.add_column("samples", Column("scope", Text, nullable=False, server_default="trace"))
    op.create_index("ix_samples_scope_traced_at", "samples", ["scope", "traced_at"])
    op.create_table(
        "turns",
        Column("trace_id", Text, primary_key=True),
        Column("key", Text, nullable=False, index=True),
        Column("started_at", Double, nullable=False),
        Column("user_id", Text),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "conversations",
        Column("key", Text, primary_key=True),
        Column("service", Text, nullable=False),
        Column("conversation_id", Text, nullable=False, index=True),
        Column("turn_count", Integer, nullable=False),
        Column("last_seen_at", Double, nullable=False),
        Column("retention", Integer, nullable=False),
        Column("due_at", Double, index=True),
        Column("held_since", Double),
        Column("held_turns", Integer, nullable=False),
        Column("held_bytes", _ROW_ID, nullable=False),
        Column("is_shared", Boolean, nullable=False),
        Column("outcome", Text, nullable=False),
        Index("ix_conversations_retention_last_seen_at", "retention", "last_seen_at"),
    )
    op.create_table(
        "conversation_transcripts",
        Column("key", Text, primary_key=True),
        Column("arrived_at", Double, nullable=False, index=True),
        Column("trace", Text, nullable=False),
    )
    op.create_table(
        "conversation_traffic",
        Column("hour", BigInteger, primary_key=True),
        Column("skip", Text, primary_key=True),
        Column("stratum", Text, primary_key=True),
        Column("traces", BigInteger, nullable=False),
        Column("weight", Double, nullable=False),
        Column("sampled", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "conversation_segment_traffic",
        Column("name", Text, primary_key=True),
        Column("hour", BigInteger, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("weight", Double, nullable=False),
        sqlite_with_rowid=False,
    )
