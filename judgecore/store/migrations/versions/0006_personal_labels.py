"""Keeps each person's label beside the combined one, and records whom the labelling queue gave a subject to."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Index, Text

revision = "0006"
down_revision = "0005"

_COPIED = "trace_id, rubric, rubric_version, label, score, passed, note, labelled_at, offer_probability"


def upgrade() -> None:
    op.create_table(
        "personal_labels",
        Column("trace_id", Text, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("labeller", Text, primary_key=True),
        Column("rubric_version", Text, nullable=False),
        Column("label", Text),
        Column("score", Double),
        Column("passed", Boolean),
        Column("note", Text, nullable=False),
        Column("labelled_at", Double, nullable=False),
        Column("offer_probability", Double),
        Index("ix_personal_labels_rubric_labelled_at", "rubric", "labelled_at"),
    )
    # Nobody was asked for a name before, so the earlier labels have an empty one.
    op.execute(f"INSERT INTO personal_labels (labeller, {_COPIED}) SELECT '', {_COPIED} FROM labels")
    op.create_table(
        "label_assignments",
        Column("trace_id", Text, primary_key=True),
        Column("rubric", Text, primary_key=True),
        Column("labeller", Text, primary_key=True),
        Column("rubric_version", Text, nullable=False),
        Column("probability", Double, nullable=False),
        Column("assigned_at", Double, nullable=False),
    )
