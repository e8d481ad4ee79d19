"""Stores the judge control set: fixed items that are judged repeatedly to detect a change in the judge."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text, delete, func, select

from judgecore.alert import RateChange
from judgecore.store.ingest import samples
from judgecore.store.sql import Document, insert_rows, metadata
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.tally import EvaluatorVersion, evaluator_version_of
from judgecore.times import WEEK
from judgecore.trace import Transcript
from judgecore.verdict import Verdict

_KEPT_SECONDS = 10 * WEEK

# Each item has a copy of its transcript, since the control set outlives the expiry of samples.
items = Table(
    "regression_items",
    metadata,
    Column("rubric", Text, primary_key=True),
    Column("trace_id", Text, primary_key=True),
    Column("transcript", Document(Transcript), nullable=False),
)
results = Table(
    "regression_results",
    metadata,
    *(Column(name, Text, primary_key=True) for name in EvaluatorVersion._fields),
    # For an item of the user's own file, a hash of its content.
    Column("trace_id", Text, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("passed", Boolean, nullable=False),
)


def candidates(connection: Connection, rubric: str, version: str, before: float, limit: int) -> list[Verdict]:
    """The scored verdicts of the earliest traces up to `before` that have a transcript and are not in the set."""
    query = (
        select(verdicts.c.verdict)
        .join_from(verdicts, samples.samples, verdicts.c.trace_id == samples.samples.c.trace_id)
        .where(verdicts.c.rubric == rubric, verdicts.c.rubric_version == version, verdicts.c.first_score.is_not(None))
        .where(verdicts.c.traced_at >= select(func.min(samples.samples.c.traced_at)).correlate(None).scalar_subquery())
        .where(verdicts.c.traced_at < before, ~verdicts.c.replaced)
        .where(verdicts.c.trace_id.not_in(select(items.c.trace_id).where(items.c.rubric == rubric)))
    )
    return list(connection.scalars(query.order_by(verdicts.c.traced_at, verdicts.c.trace_id).limit(limit)))


def freeze(connection: Connection, judged: Sequence[Verdict]) -> None:
    """Adds the traces to their rubric's set. Their live verdicts are its first results."""
    found = samples.get(connection, [verdict.subject_id for verdict in judged])
    judged = [verdict for verdict in judged if verdict.subject_id in found]
    rows = [(each.rubric, each.subject_id, found[each.subject_id].trace.transcript) for each in judged]
    insert_rows(connection, items, rows, "ON CONFLICT DO NOTHING")
    live = [
        (*evaluator_version_of(each).cheap_tier, each.subject_id, each.traced_at, bool(each.first.passed))
        for each in judged
    ]
    insert_rows(connection, results, live, "ON CONFLICT DO NOTHING")


def frozen_ids(connection: Connection, rubric: str) -> list[str]:
    return list(connection.scalars(select(items.c.trace_id).where(items.c.rubric == rubric).order_by(items.c.trace_id)))


def transcript(connection: Connection, rubric: str, trace_id: str) -> Transcript | None:
    query = select(items.c.transcript).where(items.c.rubric == rubric, items.c.trace_id == trace_id)
    return connection.scalars(query).first()


def record(connection: Connection, evaluator: EvaluatorVersion, passed: Mapping[str, bool], at: float) -> None:
    rows = [(*evaluator, item, at, outcome) for item, outcome in passed.items()]
    insert_rows(connection, results, rows, "ON CONFLICT DO NOTHING")


def moves(connection: Connection, rubric: str, change: RateChange, until: float) -> list[float]:
    """For each item judged since the change began, its latest result less its mean during the change's baseline."""
    of_rubric = results.c.rubric == rubric, results.c.rubric_version == change.rubric_version, results.c.at <= until
    # The judge that ran last. Live verdicts carry another version when a distilled judge stands in front of it.
    judge = select(results.c.judge_version).where(*of_rubric).order_by(results.c.at.desc()).limit(1)
    query = select(results.c.trace_id, results.c.at, results.c.passed)
    query = query.where(*of_rubric, results.c.judge_version == judge.correlate(None).scalar_subquery())
    runs = defaultdict(list)
    for item, at, passed in connection.execute(query.order_by(results.c.at)):
        runs[item].append((at, passed))
    found = []
    for *earlier, (at, passed) in runs.values():
        if earlier and at >= change.began_at:
            before = [run for run in earlier if run[0] < change.began_at] or earlier[:1]
            during = [run for run in before if run[0] >= change.baseline[0]] or before[-1:]
            found.append(passed - fmean(outcome for _, outcome in during))
    return found


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(results).where(results.c.at < now - _KEPT_SECONDS))
