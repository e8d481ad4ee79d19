"""Tracks the stored traces that were sampled to be judged again by a new rubric version or cheap tier."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, ColumnElement, Connection, Double, Table, Text, delete, func, select, update

from judgecore.store.ingest.samples import samples
from judgecore.store.queues.jobs import jobs
from judgecore.store.sql import among, insert_rows, metadata
from judgecore.store.verdicts import verdicts
from judgecore.tally import EvaluatorVersion, evaluator_version_of
from judgecore.trace import Scope
from judgecore.verdict import Verdict

# A row that is `done` marks a stored verdict whose weight includes the row's `probability`.
rejudging = Table(
    "rejudging",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("trace_id", *EvaluatorVersion._fields)),
    Column("probability", Double, nullable=False),
    Column("place", Double, nullable=False),
    Column("done", Boolean, nullable=False),
)


class RejudgingItem(NamedTuple):
    """`probability` is that of being sampled for rejudging. `place` puts the traces in a random order."""

    trace_id: str
    probability: float
    place: float


def count_stored(connection: Connection, scope: Scope, since: float) -> int:
    query = select(func.count()).where(samples.c.scope == scope, samples.c.traced_at >= since)
    return connection.execute(query).scalar_one()


def stored_ids(connection: Connection, scope: Scope, since: float, until: float) -> Iterator[str]:
    query = select(samples.c.trace_id).where(samples.c.traced_at >= since, samples.c.traced_at < until)
    return iter(connection.scalars(query.where(samples.c.scope == scope).execution_options(yield_per=5000)))


def add(connection: Connection, cheap_tier: EvaluatorVersion, sampled: Sequence[RejudgingItem]) -> None:
    """Queues the traces, except those that this cheap tier has judged or has a job for, which count already."""
    ids = [each.trace_id for each in sampled]
    # The jobs are read first, so that one which ends in between is seen as a verdict.
    queued = select(jobs.c.trace_id).where(among(connection, jobs.c.trace_id, ids), jobs.c.rubric == cheap_tier.rubric)
    counted = dict.fromkeys(connection.scalars(queued), True)
    counted |= {key: judge == cheap_tier for key, judge in _judged_by(connection, cheap_tier, ids).items()}
    rows = [(key, *cheap_tier, *chance, False) for key, *chance in sampled if not counted.get(key)]
    insert_rows(connection, rejudging, rows, "ON CONFLICT DO NOTHING")
    connection.execute(
        delete(rejudging).where(~select(samples).where(samples.c.trace_id == rejudging.c.trace_id).exists())
    )


def waiting(connection: Connection, cheap_tier: EvaluatorVersion, limit: int) -> list[RejudgingItem]:
    query = select(*(rejudging.c[name] for name in RejudgingItem._fields)).where(*_of(cheap_tier), ~rejudging.c.done)
    return [RejudgingItem(*row) for row in connection.execute(query.order_by(rejudging.c.place).limit(limit))]


def finish(connection: Connection, cheap_tier: EvaluatorVersion, ids: Collection[str], new: Sequence[Verdict]) -> None:
    """Ends the work on the traces `ids`. Verdicts of traces that were erased or finished meanwhile are dropped."""

    def rows_of(wanted: Collection[str]) -> list[ColumnElement[bool]]:
        return [*_of(cheap_tier), among(connection, rejudging.c.trace_id, wanted)]

    ending = update(rejudging).where(*rows_of(ids), ~rejudging.c.done).values(done=True)
    ours = set(connection.scalars(ending.returning(rejudging.c.trace_id)))
    new = [verdict for verdict in new if verdict.subject_id in ours]
    judged_by = _judged_by(connection, cheap_tier, ours)
    # A trace has one verdict for each rubric version, and an earlier judge's may have been exported, so it stays.
    only_counted = [verdict for verdict in new if judged_by.get(verdict.subject_id, cheap_tier) != cheap_tier]
    unstored = [verdict for verdict in new if verdict.subject_id not in judged_by]
    stored = verdicts.save(connection, unstored, only_counted)
    connection.execute(delete(rejudging).where(*rows_of(ours - {verdict.subject_id for verdict in stored})))


def withdraw(connection: Connection, rubric: str, version: str, ids: Collection[str]) -> None:
    """Undoes the rejudging of these traces. A backfill judges every trace, so none may keep an extra weight."""
    statement = delete(rejudging).where(
        among(connection, rejudging.c.trace_id, ids),
        rejudging.c.rubric == rubric,
        rejudging.c.rubric_version == version,
    )
    removed = connection.execute(statement.returning(rejudging.c.trace_id, rejudging.c.done))
    if done := [row.trace_id for row in removed if row.done]:
        verdicts.withdraw(connection, verdicts.Filter(done, rubric, version))


def _judged_by(
    connection: Connection, evaluator: EvaluatorVersion, ids: Collection[str]
) -> dict[str, EvaluatorVersion]:
    """Returns the cheap tier that gave each trace's verdict under this rubric version, pending or not."""
    wanted = verdicts.Filter(ids, evaluator.rubric, evaluator.rubric_version)
    found = connection.scalars(select(verdicts.verdicts.c.verdict).where(*wanted.conditions_at_any_status()))
    return {verdict.subject_id: evaluator_version_of(verdict).cheap_tier for verdict in found}


def _of(cheap_tier: EvaluatorVersion) -> list[ColumnElement[bool]]:
    return [rejudging.c[name] == part for name, part in cheap_tier._asdict().items()]
