"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, UniqueConstraint
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0001"
down_revision = None

_ROW_ID = BigInteger().with_variant(Integer, "sqlite")
_FULL_TEXT = {
    "sqlite": (
        "CREATE VIRTUAL TABLE verdict_terms USING fts5("
        "terms, content=verdict_search, content_rowid=id, tokenize='porter ascii', detail=none, columnsize=0)",
        "CREATE TRIGGER verdict_terms_add AFTER INSERT ON verdict_search BEGIN "
        "INSERT INTO verdict_terms(rowid, terms) VALUES (new.id, new.terms); END",
        "CREATE TRIGGER verdict_terms_remove AFTER DELETE ON verdict_search BEGIN "
        "INSERT INTO verdict_terms(verdict_terms, rowid, terms) VALUES ('delete', old.id, old.terms); END",
    ),
    "postgresql": ("CREATE INDEX verdict_terms ON verdict_search USING gin (terms)",),
}
# These are soon deleted, so compressing them would cost more time than it saves.
_UNCOMPRESSED = (("fragments", "body"), ("held", "body"), ("outbox", "payload"))


def upgrade() -> None:
    _create_tables()
    dialect = op.get_bind().dialect.name
    for statement in _FULL_TEXT[dialect]:
        op.execute(statement)
    if dialect == "postgresql":
        for table, column in _UNCOMPRESSED:
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE EXTERNAL")


def _create_tables() -> None:
    op.create_table(
        "alert_examples",
        Column("alert_id", Text, primary_key=True),
        Column("place", Integer, primary_key=True),
        Column("trace_id", Text, nullable=False),
        Column("period", Text, nullable=False),
        Column("theme", Text),
    )
    op.create_table(
        "alerts",
        Column("id", Text, primary_key=True),
        Column("open_key", Text, unique=True),
        Column("started_at", Double, nullable=False),
        Column("ended_at", Double, index=True),
        Column("alert", Text, nullable=False),
    )
    op.create_table(
        "batch_prompts",
        Column("digest", Text, primary_key=True),
        Column("trace_id", Text),
        Column("judge", Text, nullable=False),
        Column("tier", Text, nullable=False),
        Column("prompt", Text),
        Column("created_at", Double, nullable=False),
        Column("tries", Integer, nullable=False),
        Column("due_at", Double, index=True),
    )
    op.create_table(
        "batches",
        Column("label", Text, primary_key=True),
        Column("judge", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("remote_id", Text),
        Column("reservations", Text, nullable=False),
    )
    op.create_table(
        "calibrations",
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, primary_key=True),
        Column("judges_version", Text, primary_key=True),
        Column("calibrated_at", Double, nullable=False),
        Column("labels", Integer, nullable=False),
        Column("kappa", Double, nullable=False),
        Column("reading", Text, nullable=False),
    )
    op.create_table(
        "conversation_totals",
        Column("key", BigInteger, primary_key=True, autoincrement=False),
        Column("judged_at", Double, nullable=False, index=True),
        Column("weight", Double, nullable=False),
        Column("passed", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "decisions",
        Column("trace_id", Text, primary_key=True),
        Column("decided_at", Double, nullable=False),
        Column("traced_at", Double, nullable=False),
        Column("skip", Text, nullable=False),
        Column("stratum", Text, nullable=False),
        Column("segments", Text, nullable=False),
        Column("rate", Double, nullable=False),
        Column("upstream", Double, nullable=False),
        Column("sampled", Boolean, nullable=False),
        Column("late_failure", Boolean, nullable=False),
        Column("from_file", Boolean, nullable=False),
        Index("ix_decisions_from_file_sampled_decided_at", "from_file", "sampled", "decided_at"),
    )
    op.create_table(
        "deliveries",
        Column("queue", Text, primary_key=True),
        Column("outcome", Text, primary_key=True),
        Column("total", BigInteger, nullable=False),
    )
    op.create_table(
        "demand",
        Column("slot", BigInteger, primary_key=True, autoincrement=False),
        Column("failed_tools", Double, nullable=False),
        Column("others", Double, nullable=False),
    )
    op.create_table(
        "distilled",
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("tolerances", Text, nullable=False),
        Column("withdrawn_at", Double),
        Column("model", Text, nullable=False),
    )
    op.create_table(
        "fragments",
        Column("id", _ROW_ID, primary_key=True),
        Column("waiting_id", _ROW_ID, nullable=False, index=True),
        Column("signal", Text, nullable=False),
        Column("summary", LargeBinary, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "gates",
        Column("id", Text, primary_key=True),
        Column("state", Text, nullable=False),
    )
    op.create_table(
        "held",
        Column("id", _ROW_ID, primary_key=True),
        Column("trace_id", Text, nullable=False, index=True),
        Column("kind", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "holds",
        Column("trace_id", Text, primary_key=True),
        Column("due_at", Double, nullable=False, index=True),
        Column("bytes", _ROW_ID, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "jobs",
        Column("id", _ROW_ID, primary_key=True),
        Column("trace_id", Text, nullable=False),
        Column("rubric", Text, nullable=False),
        Column("version", Text),
        Column("state", Text, nullable=False),
        Column("due_at", Double, index=True),
        Column("created_at", Double, nullable=False),
        Column("tries", Integer, nullable=False),
        Column("export", Boolean, nullable=False),
        Column("batch", Boolean, nullable=False),
        Column("owner", Text),
        Column("error", Text),
        Column("escalated", Text),
        UniqueConstraint("trace_id", "rubric", name="uq_jobs_trace_id_rubric"),
        Index("ix_jobs_state_due_at", "state", "due_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "labels",
        Column("trace_id", Text, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, nullable=False),
        Column("label", Text),
        Column("score", Double),
        Column("passed", Boolean),
        Column("note", Text, nullable=False),
        Column("labelled_at", Double, nullable=False),
        Column("offer_probability", Double),
        Column("sample", Text, nullable=False),
    )
    op.create_table(
        "outbox",
        Column("id", _ROW_ID, primary_key=True),
        Column("sink", Text, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("refusals", Integer, nullable=False),
        Column("error", Text),
        Column("trace_id", Text),
        Column("payload", LargeBinary, nullable=False),
        Index("ix_outbox_sink_due_at", "sink", "due_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pulled",
        Column("source", Text, primary_key=True),
        Column("trace_id", Text, primary_key=True),
        Column("scope", Text, nullable=False),
        Column("seen", Text, nullable=False),
        Column("delivered", Text, nullable=False),
        Column("first_seen_at", Double, nullable=False),
        Column("changed_at", Double, nullable=False, index=True),
        Column("check_at", Double),
        Index("ix_pulled_source_check_at", "source", "check_at"),
    )
    op.create_table(
        "regression_items",
        Column("rubric", Text, primary_key=True),
        Column("trace_id", Text, primary_key=True),
        Column("transcript", Text, nullable=False),
    )
    op.create_table(
        "regression_results",
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, primary_key=True),
        Column("judge_version", Text, primary_key=True),
        Column("trace_id", Text, primary_key=True),
        Column("at", Double, primary_key=True),
        Column("passed", Boolean, nullable=False),
    )
    op.create_table(
        "replies",
        Column("digest", Text, primary_key=True),
        Column("trace_id", Text),
        Column("expires_at", Double, nullable=False, index=True),
        Column("batch", Boolean, nullable=False),
        Column("reply", Text),
    )
    op.create_table(
        "rollups",
        Column("dimension", Text, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, primary_key=True),
        Column("judge_version", Text, primary_key=True),
        Column("hour", BigInteger, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("judged_at", Double, nullable=False),
        Column("verdicts", Double, nullable=False),
        Column("pending", Double, nullable=False),
        Column("all_w", Double, nullable=False),
        Column("all_ww", Double, nullable=False),
        Column("first_w", Double, nullable=False),
        Column("first_ww", Double, nullable=False),
        Column("first_pass_w", Double, nullable=False),
        Column("first_pass_ww", Double, nullable=False),
        Column("tool_w", Double, nullable=False),
        Column("tool_pass_w", Double, nullable=False),
        Column("pair_ww", Double, nullable=False),
        Column("pair_pass_ww", Double, nullable=False),
        Column("pair_both_ww", Double, nullable=False),
        Column("scored", Double, nullable=False),
        Column("unscored", Double, nullable=False),
        Column("scored_w", Double, nullable=False),
        Column("scored_ww", Double, nullable=False),
        Column("pass_w", Double, nullable=False),
        Column("pass_ww", Double, nullable=False),
        Column("score_w", Double, nullable=False),
        Column("score_ww", Double, nullable=False),
        Column("score_squared_ww", Double, nullable=False),
        Column("doubt_waiting_w", Double, nullable=False),
        Column("doubt_done_w", Double, nullable=False),
        Column("doubt_shift_w", Double, nullable=False),
        Column("doubt_score_shift_w", Double, nullable=False),
        Column("bottom_w", Double, nullable=False),
        Column("bottom_done_w", Double, nullable=False),
        Column("bottom_shift_w", Double, nullable=False),
        Column("audit_w", Double, nullable=False),
        Column("audit_ww", Double, nullable=False),
        Column("audit_shift_w", Double, nullable=False),
        Column("audit_differs_w", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "samples",
        Column("trace_id", Text, primary_key=True),
        Column("arrived_at", Double, nullable=False, index=True),
        Column("traced_at", Double, nullable=False, index=True),
        Column("sample", Text, nullable=False),
    )
    op.create_table(
        "schedule",
        Column("name", Text, primary_key=True),
        Column("due_at", Double, nullable=False),
        Column("sent", Boolean, nullable=False),
    )
    op.create_table(
        "segment_days",
        Column("day", BigInteger, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("sampled", BigInteger, nullable=False),
    )
    op.create_table(
        "segment_traffic",
        Column("name", Text, primary_key=True),
        Column("hour", BigInteger, primary_key=True),
        Column("value", Text, primary_key=True),
        Column("weight", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spend",
        Column("slot", BigInteger, primary_key=True),
        Column("tier", Text, primary_key=True),
        Column("model", Text, primary_key=True),
        Column("batch", Boolean, primary_key=True),
        Column("calls", BigInteger, nullable=False),
        Column("unpriced_calls", BigInteger, nullable=False),
        Column("reused_calls", BigInteger, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        Column("usd", Double, nullable=False),
        Column("held_usd", Double, nullable=False),
        Column("strong_usd", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "state",
        Column("name", Text, primary_key=True),
        Column("value", Text),
    )
    op.create_table(
        "trace_users",
        Column("trace_id", Text, primary_key=True),
        Column("user_id", Text, nullable=False, index=True),
    )
    op.create_table(
        "traffic",
        Column("hour", BigInteger, primary_key=True),
        Column("skip", Text, primary_key=True),
        Column("stratum", Text, primary_key=True),
        Column("traces", BigInteger, nullable=False),
        Column("weight", Double, nullable=False),
        Column("sampled", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "verdict_search",
        Column("id", _ROW_ID, primary_key=True, autoincrement=False),
        Column("trace_id", Text, nullable=False, index=True),
        Column("rubric", Text, nullable=False),
        Column("rubric_version", Text, nullable=False),
        Column("first_passed", Boolean),
        Column("place", Double, nullable=False),
        Column("lot", Double, nullable=False),
        Column("terms", Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
        Index("ix_verdict_search_rubric_rubric_version_place_id", "rubric", "rubric_version", "place", "id"),
    )
    op.create_table(
        "verdict_totals",
        Column("rubric", Text, primary_key=True),
        Column("result", Text, primary_key=True),
        Column("escalation", Text, primary_key=True),
        Column("cause", Text, primary_key=True),
        Column("total", BigInteger, nullable=False),
    )
    op.create_table(
        "verdicts",
        Column("trace_id", Text, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("rubric_version", Text, primary_key=True),
        Column("traced_at", Double, nullable=False, index=True),
        Column("status", Text, nullable=False, index=True),
        Column("tier", Text, nullable=False),
        Column("label", Text),
        Column("first_score", Double),
        Column("first_passed", Boolean),
        Column("stratum", Text, nullable=False),
        Column("segments", Text, nullable=False),
        Column("verdict", Text, nullable=False),
        Index("ix_verdicts_rubric_rubric_version_traced_at", "rubric", "rubric_version", "traced_at"),
    )
    op.create_table(
        "waiting",
        Column("id", _ROW_ID, primary_key=True),
        Column("trace_id", Text, nullable=False, index=True, unique=True),
        Column("due_at", Double, nullable=False),
        Column("first_seen_at", Double, nullable=False),
        Column("last_seen_at", Double, nullable=False),
        Column("bytes", _ROW_ID, nullable=False),
        Column("decided", Boolean, nullable=False),
        Index("ix_waiting_decided_due_at", "decided", "due_at"),
    )
    op.create_table(
        "workers",
        Column("owner", Text, primary_key=True),
        Column("alive_until", Double, nullable=False),
        Column("concurrency", Integer, nullable=False),
    )
