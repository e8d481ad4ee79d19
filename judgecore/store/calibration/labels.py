"""Stores human labels, one per subject and rubric. Each has a copy of its transcript, which does not expire."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text, case, func, select

from judgecore.store.ingest import samples
from judgecore.store.sql import AnyText, Document, metadata, upsert
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.trace import Sample
from judgecore.verdict import Verdict

labels = Table(
    "labels",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("rubric", Text, primary_key=True),
    Column("rubric_version", Text, nullable=False),
    Column("label", Text),
    Column("score", Double),
    Column("passed", Boolean),
    Column("note", AnyText, nullable=False),
    Column("labelled_at", Double, nullable=False),
    Column("offer_probability", Double),
    Column("sample", Document(Sample), nullable=False),
)


@dataclass(frozen=True, slots=True)
class Label:
    """`label`, `score` and `passed` are None when the person could not tell.

    The queue goes through verdicts in random order and offers each with `offer_probability`, which is higher for
    the rarer outcome. A label therefore stands for traffic in proportion to 1 / (the verdict's sampling
    probability * `offer_probability`). People stop when they like, so only ratios of these weights mean anything.
    A trace that someone chose to label has no `offer_probability`: it is in the gold set, but corrects no rate.
    """

    trace_id: str
    rubric: str
    rubric_version: str
    label: str | None
    score: float | None
    passed: bool | None
    note: str
    labelled_at: float
    offer_probability: float | None = None


_LABEL = [labels.c[field.name] for field in fields(Label)]


def save(connection: Connection, label: Label, sample: Sample) -> None:
    """Replaces any earlier label. A correction keeps the probability with which the trace was offered."""
    row = {column.name: getattr(label, column.name) for column in _LABEL} | {"trace_id": sample.subject_id}
    insert = upsert(connection, labels).values(**row, sample=sample)
    changes = {column.name: insert.excluded[column.name] for column in _LABEL if not column.primary_key}
    earlier = case((labels.c.rubric_version == label.rubric_version, labels.c.offer_probability))
    probability = func.coalesce(earlier, insert.excluded.offer_probability)
    connection.execute(
        insert.on_conflict_do_update(
            index_elements=labels.primary_key, set_=changes | {"offer_probability": probability}
        )
    )


def of_trace(connection: Connection, trace_id: str) -> dict[str, Label]:
    """Returns the trace's labels by rubric."""
    rows = connection.execute(select(*_LABEL).where(labels.c.trace_id == trace_id))
    return {row.rubric: Label(*row) for row in rows}


def sample_of(connection: Connection, trace_id: str) -> Sample | None:
    """The stored sample or, once that has expired, a label's copy of it."""
    copy = select(labels.c.sample).where(labels.c.trace_id == trace_id).limit(1)
    return samples.get(connection, [trace_id]).get(trace_id) or connection.scalars(copy).first()


def with_verdicts(
    connection: Connection, rubric: str, version: str, since: float, until: float
) -> list[tuple[Verdict, bool, float]]:
    """Returns what corrects a rate: each verdict, whether the person passed it, and its `offer_probability`."""
    # Given a join, SQLite prefers to walk all of the rubric's verdicts in time order.
    same_verdict = (key == labels.c[key.name] for key in verdicts.primary_key)
    verdict = select(verdicts.c.verdict).where(
        *same_verdict, ~verdicts.c.replaced, verdicts.c.traced_at >= since, verdicts.c.traced_at < until
    )
    query = select(verdict.scalar_subquery(), labels.c.passed, labels.c.offer_probability).where(
        labels.c.rubric == rubric,
        labels.c.rubric_version == version,
        labels.c.label.is_not(None),
        labels.c.offer_probability.is_not(None),
    )
    return [(found, passed, offered) for found, passed, offered in connection.execute(query) if found]


def gold(connection: Connection, rubric: str) -> Iterator[tuple[Label, Sample]]:
    """Every answered label with its transcript, oldest first."""
    query = select(*_LABEL, labels.c.sample).where(labels.c.rubric == rubric, labels.c.label.is_not(None))
    for *label, sample in connection.execute(query.order_by(labels.c.labelled_at).execution_options(yield_per=100)):
        yield Label(*label), sample


def count(connection: Connection, rubric: str) -> dict[str | None, int]:
    """Returns how many times each label was given."""
    query = select(labels.c.label, func.count()).where(labels.c.rubric == rubric).group_by(labels.c.label)
    return dict(connection.execute(query.order_by(labels.c.label)).all())
