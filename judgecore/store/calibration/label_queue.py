"""Chooses the traces that people are asked to label.

The queue goes through a rubric's verdicts in a fixed random order, and passes over some of those with the commoner
outcome, so that people see about as many likely failures as likely passes. Wherever they stop, they have labelled a
random sample whose probabilities are known.
"""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, case, exists, func, select

from judgecore.store.calibration.labels import labels
from judgecore.store.ingest.samples import samples
from judgecore.store.verdicts.search import entries, first_id_at, time_of
from judgecore.times import WEEK

GOLD_SET_SIZE = 200
_COUNTED = 2000
# Bounds the weight of any one label, and keeps an outcome in the queue when the other has not been seen.
LEAST_PROBABILITY = 0.02


class Offer(NamedTuple):
    trace_id: str
    probability: float


def next_offers(connection: Connection, rubric: str, version: str, limit: int) -> list[Offer]:
    """Picks traces from the newest week, which live rates describe, and from older ones when those are labelled."""
    oldest = connection.scalar(select(func.min(samples.c.traced_at)))
    newest = connection.scalar(select(func.max(entries.c.id)))
    if oldest is None or newest is None:
        return []
    week_began = first_id_at(max(time_of(newest) - WEEK, oldest))
    for low, high in (week_began, newest), (first_id_at(oldest), week_began - 1):
        if low <= high and (offers := _offers_between(connection, rubric, version, low, high, limit)):
            return offers
    return []


def _offers_between(connection: Connection, rubric: str, version: str, low: int, high: int, limit: int) -> list[Offer]:
    pool = select(entries.c.first_passed).order_by(entries.c.place)
    pool = pool.where(
        entries.c.rubric == rubric,
        entries.c.rubric_version == version,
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
    # A trace labelled by hand or under another version is offered all the same, or the sample would be biased.
    answered = exists().where(
        labels.c.trace_id == entries.c.trace_id,
        labels.c.rubric == rubric,
        labels.c.rubric_version == version,
        labels.c.offer_probability.is_not(None),
    )
    query = pool.with_only_columns(entries.c.trace_id, probability).where(entries.c.lot < probability, ~answered)
    return [Offer(*row) for row in connection.execute(query.limit(limit))]


def offer_probability(alike: int, unlike: int) -> float:
    """Evens out the two outcomes, unless that would leave too few traces for a gold set."""
    wanted = max(unlike, GOLD_SET_SIZE - unlike)
    return 1.0 if alike <= wanted else max(wanted / alike, LEAST_PROBABILITY)
