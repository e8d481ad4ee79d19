"""Queries the verdicts on traces and conversations that users gave feedback on."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select, union_all

from judgecore.feedback import Thumb
from judgecore.store.ingest.decisions import decisions
from judgecore.store.ingest.feedback import IS_KNOWN, feedback
from judgecore.store.sql import looked_up, unindexed
from judgecore.store.verdicts.sums.combinations import in_segment
from judgecore.store.verdicts.verdicts import verdicts

FeedbackFilter = Literal["up", "down", "disagrees"]


class RatedSums(NamedTuple):
    """Sums over the scored verdicts of one rubric version that have one label and one kind of feedback."""

    rubric: str
    rubric_version: str
    label: str
    value: Thumb
    verdicts: int
    weight: float
    weight2: float


class FeedbackCounts(NamedTuple):
    """`too_late` counts thumbs-downs on traces, and `unknown` the feedback whose id has not been seen."""

    up: int
    down: int
    too_late: int
    unknown: int


def counts(connection: Connection, since: float = 0) -> FeedbackCounts:
    is_down, is_matched = feedback.c.value == "down", feedback.c.unmatched_since.is_(None)
    recent = feedback.c.received_at >= since
    up, down = connection.execute(
        select(func.count().filter(~is_down), func.count().filter(is_down)).where(recent)
    ).one()
    unused = select(func.count()).where(recent, is_down, is_matched, ~feedback.c.in_time)
    too_late = unused.where(decisions.c.trace_id == unindexed(feedback.c.trace_id), decisions.c.skip == "")
    unknown = select(func.count()).where(recent, ~is_matched, ~IS_KNOWN)
    return FeedbackCounts(up, down, connection.scalar(too_late) or 0, connection.scalar(unknown) or 0)


def sums(
    connection: Connection, since: float | None, until: float | None, segments: Mapping[str, str]
) -> Iterator[RatedSums]:
    """The window is by the traces' own time. No column has the failed tools, so such a segment matches nothing."""
    weight = 1 / (decisions.c.rate * decisions.c.upstream)
    kind = (verdicts.c.rubric, verdicts.c.rubric_version, verdicts.c.label, feedback.c.value)
    query = select(*kind, func.count(), func.sum(weight), func.sum(weight * weight)).group_by(*kind)
    query = query.where(
        decisions.c.trace_id == unindexed(verdicts.c.trace_id), unindexed(verdicts.c.status) == "scored"
    )
    if until is not None:
        query = query.where(unindexed(verdicts.c.traced_at) < until)
    query = query.where(*(in_segment(verdicts, *each) for each in segments.items()))
    return map(RatedSums._make, connection.execute(union_all(*_on_traces_and_conversations(connection, query, since))))


def subject_ids(connection: Connection, wanted: FeedbackFilter, since: float | None, latest: float | None) -> list[str]:
    """Newest trace first. For `disagrees` it also has all that the strong tier settled, which the caller checks."""
    is_down = feedback.c.value == "down"
    disagrees: ColumnElement[bool] = (verdicts.c.tier == "strong") | (verdicts.c.first_passed == is_down)
    query = select(verdicts.c.traced_at, verdicts.c.trace_id)
    query = query.where(disagrees if wanted == "disagrees" else feedback.c.value == wanted)
    if latest is not None:
        query = query.where(unindexed(verdicts.c.traced_at) <= latest)
    found = connection.execute(union_all(*_on_traces_and_conversations(connection, query, since))).all()
    return list(dict.fromkeys(subject_id for _, subject_id in sorted(map(tuple, found), reverse=True)))


def _on_traces_and_conversations(
    connection: Connection, query: Select[*tuple[Any, ...]], since: float | None
) -> list[Select[*tuple[Any, ...]]]:
    """Both queries start from the feedback, which is much rarer than verdicts."""
    query = query.where(~verdicts.c.replaced)
    if since is not None:
        query = query.where(feedback.c.received_at >= since, unindexed(verdicts.c.traced_at) >= since)
    on_whole = looked_up(connection, verdicts.c.conversation_id, feedback.c.conversation_id) & (
        unindexed(verdicts.c.conversation_key) != ""
    )
    return [
        query.where(looked_up(connection, verdicts.c.trace_id, feedback.c.trace_id)),
        query.where(feedback.c.trace_id == "", on_whole),
    ]
