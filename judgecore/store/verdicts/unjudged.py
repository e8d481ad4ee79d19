"""Finds the sampled traces that have no score yet, so that reports can say how incomplete a rate is."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, exists, func, select

from judgecore.store.ingest.decisions import decisions
from judgecore.store.ingest.samples import samples
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.sql import unindexed
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.tally import OVERALL, STRATUM, EvaluatorVersion, Series
from judgecore.times import HOUR, hour_of, hour_rounded_up


class Unjudged(NamedTuple):
    """Sampled traces that still wait for a score, and the traffic that they stand for."""

    traces: int = 0
    weight: float = 0

    def plus(self, other: "Unjudged") -> "Unjudged":
        return Unjudged(self.traces + other.traces, self.weight + other.weight)


class UnjudgedHour(NamedTuple):
    """The part of one hour's waiting traces that has the same stratum and segments."""

    rubric: str
    rubric_version: str | None
    hour: int
    series: tuple[Series, ...]
    waiting: Unjudged

    def awaits(self, evaluator: EvaluatorVersion) -> bool:
        """A backfill job is for one rubric version only."""
        return self.rubric == evaluator.rubric and self.rubric_version in (None, evaluator.rubric_version)


def by_hour(
    connection: Connection, since: float | None, until: float | None, rubric: str | None = None
) -> list[UnjudgedHour]:
    """Traces that await a first verdict, or the strong tier after an unusable one. Hours count as in the rollups.

    Read this before the rollups, so that a trace which is judged in between is not missed by both.
    """
    has_no_score = exists().where(
        verdicts.c.trace_id == jobs.c.trace_id,
        verdicts.c.rubric == jobs.c.rubric,
        unindexed(verdicts.c.status) == "pending",
        verdicts.c.first_score.is_(None),
    )
    hour = func.floor(decisions.c.traced_at / HOUR).label("hour")
    kind = (jobs.c.rubric, jobs.c.version, hour, decisions.c.stratum, decisions.c.segments)
    query = (
        select(*kind, func.count(), func.sum(1 / (decisions.c.rate * decisions.c.upstream)))
        # `unindexed` keeps SQLite from walking every decision to find the few with a job.
        .join_from(jobs, decisions, decisions.c.trace_id == unindexed(jobs.c.trace_id))
        .where(jobs.c.state != "set_aside", jobs.c.escalated.is_(None) | has_no_score, decisions.c.sampled)
        .group_by(*kind)
    )
    if rubric is not None:
        query = query.where(jobs.c.rubric == rubric)
    if since is not None:
        query = query.where(decisions.c.traced_at >= hour_of(since))
    if until is not None:
        query = query.where(decisions.c.traced_at < hour_rounded_up(until))
    return [
        UnjudgedHour(
            name,
            version,
            int(hours) * HOUR,
            (OVERALL, (STRATUM, stratum), *orjson.loads(segments).items()),
            Unjudged(*sums),
        )
        for name, version, hours, stratum, segments, *sums in connection.execute(query)
    ]


def for_evaluator(hours: Iterable[UnjudgedHour], evaluator: EvaluatorVersion) -> Iterator[tuple[Series, int, Unjudged]]:
    """Yields each series and hour that the evaluator has yet to judge."""
    for each in hours:
        if each.awaits(evaluator):
            yield from ((series, each.hour, each.waiting) for series in each.series)


def oldest(connection: Connection, rubric: str, since: float, passing_over: int) -> tuple[float, float] | None:
    """Returns the trace's and the job's time for the oldest trace awaiting the cheap tier, after `passing_over`."""
    query = (
        select(samples.c.traced_at, jobs.c.created_at)
        .join_from(jobs, samples, jobs.c.trace_id == samples.c.trace_id)
        .where(jobs.c.rubric == rubric, IS_LIVE, jobs.c.escalated.is_(None))
        .where(unindexed(samples.c.traced_at) >= since)
        # The sum keeps both databases from walking every sample in time order to find the few with a job.
        .order_by(samples.c.traced_at + 0)
    )
    row = connection.execute(query.offset(passing_over).limit(1)).first()
    return (row.traced_at, row.created_at) if row else None


def last_arrival(connection: Connection) -> float:
    return connection.scalar(select(func.max(samples.c.arrived_at))) or 0
