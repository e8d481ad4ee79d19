"""Stores each rubric's distilled judge, and finds the strong verdicts that it is trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Column, Connection, Double, Table, Text, delete, func, insert, select, update

from judgecore.store.ingest.samples import samples
from judgecore.store.sql import Document, metadata
from judgecore.store.verdicts.verdicts import Filter, verdicts
from judgecore.trace import Sample
from judgecore.verdict import Verdict


@dataclass(frozen=True, slots=True)
class DistilledModel:
    """A softmax over `labels`. `weights` has a row for each label and a column for each hash in `features`.

    It may give a label in `thresholds` at that probability or more, to a trace of whose features it knows
    at least `least_familiar`.
    """

    labels: list[str]
    features: list[int]
    weights: list[list[float]]
    intercepts: list[float]
    thresholds: dict[str, float]
    least_familiar: float


class DistilledEntry(NamedTuple):
    """`tolerances` is, for each label that the judge gives, the share of those answers that may be wrong."""

    rubric: str
    rubric_version: str
    name: str
    tolerances: dict[str, float]
    withdrawn_at: float | None = None


distilled = Table(
    "distilled",
    metadata,
    Column("rubric", Text, primary_key=True),
    Column("rubric_version", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("tolerances", Document(dict[str, float]), nullable=False),
    Column("withdrawn_at", Double),
    Column("model", Document(DistilledModel), nullable=False),
)


def save(connection: Connection, entry: DistilledEntry, model: DistilledModel) -> None:
    connection.execute(insert(distilled).values(**entry._asdict(), model=model))


def entries(connection: Connection) -> dict[str, DistilledEntry]:
    """Returns the distilled judges by rubric."""
    return {
        row.rubric: DistilledEntry(*row) for row in connection.execute(select(*distilled.c[DistilledEntry._fields]))
    }


def model_named(connection: Connection, name: str) -> DistilledModel | None:
    return connection.scalars(select(distilled.c.model).where(distilled.c.name == name)).first()


def withdraw(connection: Connection, name: str, now: float) -> None:
    connection.execute(update(distilled).where(distilled.c.name == name).values(withdrawn_at=now))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(distilled).where(distilled.c.name == name))


def strong_verdicts(connection: Connection, rubric: str, version: str, limit: int) -> Iterator[tuple[Verdict, Sample]]:
    """Yields the strong tier's verdicts whose transcripts are still stored, newest first."""
    wanted = Filter(rubric=rubric, rubric_version=version, status="scored", tier="strong")
    query = select(verdicts.c.verdict, samples.c.sample).join(samples, samples.c.trace_id == verdicts.c.trace_id)
    query = query.where(*wanted.conditions()).order_by(verdicts.c.traced_at.desc(), verdicts.c.trace_id).limit(limit)
    return iter(connection.execute(query.execution_options(yield_per=100)))


def count_unescalated(connection: Connection, rubric: str, version: str, since: float) -> int:
    wanted = Filter(rubric=rubric, rubric_version=version, status="scored", tier="cheap", since=since)
    return connection.scalar(select(func.count()).select_from(verdicts).where(*wanted.conditions())) or 0
