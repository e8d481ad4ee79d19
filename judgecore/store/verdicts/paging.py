"""Reads verdicts in the order of judging, and limits how many rows one page of a filtered list examines."""

from sqlalchemy import Connection, select

from judgecore.store.verdicts import positions
from judgecore.store.verdicts.verdicts import Filter, verdicts
from judgecore.verdict import Verdict

# A filter that few verdicts match would otherwise make one page read the whole table.
MOST_EXAMINED = 20_000


def judged_after(
    connection: Connection, wanted: Filter, after: int, limit: int
) -> tuple[dict[int, Verdict], int | None]:
    """Returns verdicts by their positions, and the position at which the search stopped, unless it reached the end."""
    settled = positions.last_settled(connection)
    stop = settled if _names_ids(wanted) else min(settled, after + MOST_EXAMINED)
    query = select(verdicts.c.position, verdicts.c.verdict).where(verdicts.c.position.between(after + 1, stop))
    found = dict(connection.execute(query.where(*wanted.conditions()).order_by("position").limit(limit)).all())
    return found, stop if stop < settled else None


def earliest_to_examine(connection: Connection, wanted: Filter) -> float | None:
    """Returns the trace time at which a page of the newest verdicts should stop, or None if it need not."""
    if _names_ids(wanted):
        return None
    query = select(verdicts.c.traced_at).where(*wanted.time_conditions()).order_by(verdicts.c.traced_at.desc())
    earliest: float | None = connection.scalar(query.offset(MOST_EXAMINED).limit(1))
    return earliest


def _names_ids(wanted: Filter) -> bool:
    """Whether an index leads straight to the matching verdicts."""
    return any((wanted.trace_ids, wanted.conversation_ids, wanted.user_ids, wanted.mode))
