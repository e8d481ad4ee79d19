"""Records when each queue last made progress, to tell a backlog that is draining from one that is stuck."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from judgecore.store import state
from judgecore.store.ingest.counts.traffic import traffic
from judgecore.store.queues import deliveries
from judgecore.store.sql import hold_lock
from judgecore.store.verdicts.sums import verdict_totals

DECIDING = "deciding"
SCHEDULE = "schedule"
SCHEDULED_RUNS = "scheduled_runs"
_NAME = "movement"


class Movement(NamedTuple):
    """`queues` has each queue's count of finished items, and when that last changed. The time is 0 if unknown."""

    watched_at: float
    queues: dict[str, tuple[int, float]]


def judging(rubric: str) -> str:
    return f"judging.{rubric}"


def load(connection: Connection) -> Movement:
    return Movement(*state.get(connection, _NAME) or (0, {}))


def current(connection: Connection, now: float) -> Movement:
    """Returns the stored progress, updated with the present counts."""
    stored, queues = load(connection), {}
    for name, count in _finished(connection).items():
        earlier, moved_at = stored.queues.get(name, (0, 0))
        if name == SCHEDULE and not moved_at:
            # Other queues fall back on the age of their oldest item, but the schedule has no items.
            moved_at = now
        queues[name] = (count, now if count != earlier and stored.watched_at else min(moved_at, now))
    return Movement(stored.watched_at, queues)


def record(connection: Connection, now: float) -> None:
    hold_lock(connection, _NAME)
    state.put(connection, _NAME, (now, current(connection, now).queues))


def _finished(connection: Connection) -> Counter[str]:
    counts: Counter[str] = Counter()
    counts[DECIDING] = int(connection.scalar(select(func.sum(traffic.c.traces))) or 0)
    counts[SCHEDULE] = state.get(connection, SCHEDULED_RUNS) or 0
    for kind, total in verdict_totals.read(connection).items():
        counts[judging(kind.rubric)] += total
    for (queue, outcome), total in deliveries.totals(connection).items():
        counts[queue] += total if outcome in ("delivered", "dropped") else 0
    # A pull source counts the steps that it has committed.
    for name, progress in connection.execute(select(state.state).where(state.state.c.name.startswith("pull:"))):
        counts[name] = progress["step"]
    return counts
