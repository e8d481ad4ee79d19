"""Chooses the traces that people are asked to label.

The queue goes through a rubric's verdicts in a fixed random order, and passes over some of those with the commoner
outcome, so that people see about as many likely failures as likely passes. Wherever they stop, they have labelled a
random sample whose probabilities are known.

Several people share one such order. Each is assigned the first subject that nobody else has, and an assignment that is
not answered goes back to the head of the queue, so together they label what one person would have labelled.
"""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, delete, exists, func, select

from judgecore.store.calibration.labels import assignments, personal_labels
from judgecore.store.database import Database
from judgecore.store.ingest.samples import samples
from judgecore.store.sql import hold_lock, put_rows, unindexed
from judgecore.store.verdicts.search_index.search import entries, first_id_at, time_of
from judgecore.times import WEEK

GOLD_SET_SIZE = 200
_COUNTED = 2000
# Bounds the weight of any one label, and keeps an outcome in the queue when the other has not been seen.
_LEAST_PROBABILITY = 0.02
# This share of the offered subjects goes to two people, which shows how far people agree with each other.
_OVERLAP = 0.2
ASSIGNED_SECONDS = 15 * 60


class Offer(NamedTuple):
    trace_id: str
    probability: float


class QueueRequest(NamedTuple):
    """Says who asks for work under which rubric version, and when."""

    rubric: str
    version: str
    labeller: str
    now: float


def assign(database: Database, asked: QueueRequest) -> str | None:
    """Returns the id of the subject that this person should label next. It stays the same until they answer."""
    while True:
        # The search is made before the write, so that it does not hold up SQLite's other writers.
        with database.read() as connection:
            if current := _current_assignment(connection, asked):
                return current
            if not (offers := next_offers(connection, asked.rubric, asked.version, 1, asked.labeller, asked.now)):
                return None
        [(trace_id, probability)] = offers
        with database.write() as connection:
            hold_lock(connection, "labels")
            its_entry = select(entries.c.id).where(
                entries.c.trace_id == trace_id,
                unindexed(entries.c.rubric) == asked.rubric,
                entries.c.rubric_version == asked.version,
            )
            if connection.scalar(its_entry.where(_is_wanted(asked, probability))) is not None:
                connection.execute(delete(assignments).where(assignments.c.assigned_at < asked.now - WEEK))
                row = (trace_id, asked.rubric, asked.labeller, asked.version, probability, asked.now)
                put_rows(connection, assignments, [row])
                return trace_id


def _current_assignment(connection: Connection, asked: QueueRequest) -> str | None:
    query = select(assignments.c.trace_id).filter_by(
        rubric=asked.rubric, rubric_version=asked.version, labeller=asked.labeller
    )
    has_transcript = exists().where(samples.c.trace_id == assignments.c.trace_id)
    is_live = assignments.c.assigned_at > asked.now - ASSIGNED_SECONDS
    return connection.scalars(query.where(is_live, has_transcript)).first()


def assigned_probability(connection: Connection, asked: QueueRequest, trace_id: str) -> float | None:
    """Returns the probability with which the queue drew the subject for this person, however late they answer."""
    query = select(assignments.c.probability).filter_by(
        trace_id=trace_id, rubric=asked.rubric, rubric_version=asked.version, labeller=asked.labeller
    )
    return connection.scalars(query).first()


def next_offers(
    connection: Connection, rubric: str, version: str, limit: int, labeller: str = "", now: float = 0
) -> list[Offer]:
    """Picks traces from the newest week, which live rates describe, and from older ones when those are labelled."""
    oldest = connection.scalar(select(func.min(samples.c.traced_at)))
    newest = connection.scalar(select(func.max(entries.c.id)))
    if oldest is None or newest is None:
        return []
    asked = QueueRequest(rubric, version, labeller, now)
    week_began = first_id_at(max(time_of(newest) - WEEK, oldest))
    for low, high in (week_began, newest), (first_id_at(oldest), week_began - 1):
        if low <= high and (offers := _offers_between(connection, asked, low, high, limit)):
            return offers
    return []


def _offers_between(connection: Connection, asked: QueueRequest, low: int, high: int, limit: int) -> list[Offer]:
    pool = select(entries.c.first_passed).order_by(entries.c.place)
    pool = pool.where(
        entries.c.rubric == asked.rubric,
        entries.c.rubric_version == asked.version,
        entries.c.id.between(low, high),
        entries.c.first_passed.is_not(None),
        exists().where(samples.c.trace_id == entries.c.trace_id),
    )
    outcomes = Counter(connection.scalars(pool.limit(_COUNTED)))
    if not outcomes:
        return []
    probability = case(
        (entries.c.first_passed, offer_probability(outcomes[True], outcomes[False])),
        else_=offer_probability(outcomes[False], outcomes[True]),
    )
    query = pool.with_only_columns(entries.c.trace_id, probability)
    query = query.where(entries.c.lot < probability, _is_wanted(asked, probability))
    return [Offer(*row) for row in connection.execute(query.limit(limit))]


def _is_wanted(asked: QueueRequest, probability: ColumnElement[float] | float) -> ColumnElement[bool]:
    """Whether an entry still lacks an answer that this person could give."""
    answers, holders = (
        select(func.count()).where(
            table.c.trace_id == entries.c.trace_id,
            unindexed(table.c.rubric) == asked.rubric,
            table.c.rubric_version == asked.version,
        )
        for table in (personal_labels, assignments)
    )
    # A trace labelled by hand or under another version is offered all the same, or the sample would be biased.
    answers = answers.where(personal_labels.c.offer_probability.is_not(None))
    own_answers = answers.where(personal_labels.c.labeller == asked.labeller)
    holders = holders.where(
        assignments.c.labeller != asked.labeller, assignments.c.assigned_at > asked.now - ASSIGNED_SECONDS
    )
    # Among offered entries the lot is uniform below the probability, so the overlap is a random share of them.
    wanted = case((entries.c.lot < probability * _OVERLAP, 2), else_=1)
    return (own_answers.scalar_subquery() == 0) & (answers.scalar_subquery() + holders.scalar_subquery() < wanted)


def offer_probability(alike: int, unlike: int) -> float:
    """Evens out the two outcomes, unless that would leave too few traces for a gold set."""
    wanted = max(unlike, GOLD_SET_SIZE - unlike)
    return 1.0 if alike <= wanted else max(wanted / alike, _LEAST_PROBABILITY)
