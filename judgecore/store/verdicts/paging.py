"""Reads verdicts in the order of judging, and limits how many rows one page of a filtered list examines."""

from sqlalchemy import Connection, select

from judgecore.store.verdicts import positions
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.verdicts import Filter, verdicts
from judgecore.tally import STRATUM
from judgecore.verdict import Verdict

# A filter that few verdicts match would otherwise make one page read the whole table.
MOST_EXAMINED = 20_000
# The search index orders verdicts only to the millisecond. This is in seconds, and allows for rounding.
_INDEX_PRECISION = 0.002


def judged_after(
    connection: Connection, wanted: Filter, after: int, limit: int
) -> tuple[dict[int, Verdict], int | None]:
    """Returns verdicts by their positions, and the position at which the search stopped, unless it reached the end."""
    settled = positions.last_settled(connection)
    stop = settled if _is_indexed(wanted) else min(settled, after + MOST_EXAMINED)
    query = select(verdicts.c.position, verdicts.c.verdict).where(verdicts.c.position.between(after + 1, stop))
    found = dict(connection.execute(query.where(*wanted.conditions()).order_by("position").limit(limit)).all())
    return found, stop if stop < settled else None


def earliest_to_examine(connection: Connection, wanted: Filter) -> float | None:
    """Returns the trace time at which a page of the newest verdicts should stop, or None if it need not."""
    if _is_indexed(wanted):
        return None
    query = select(verdicts.c.traced_at).where(*wanted.time_conditions()).order_by(verdicts.c.traced_at.desc())
    earliest: float | None = connection.scalar(query.offset(MOST_EXAMINED).limit(1))
    return earliest


def resume_at(connection: Connection, wanted: Filter, earliest: float) -> float | None:
    """Returns the trace time before which a search that stopped at `earliest` goes on, or None if nothing is left.

    It skips the time in which the search index has no verdict for the filters that the index knows.
    """
    segment = (STRATUM, wanted.stratum) if wanted.stratum else min(wanted.segments.items(), default=())
    label = "unscored" if wanted.status == "unscored" else wanted.label
    indexed = (wanted.rubric or "", label or "", wanted.tier or "", "=".join(segment))
    search = browse.VerdictSearch("", *indexed, wanted.since, earliest + _INDEX_PRECISION)
    found = browse.page(connection, search, 1).verdicts
    return min(found[0].traced_at + _INDEX_PRECISION, earliest) if found else None


def _is_indexed(wanted: Filter) -> bool:
    """Whether an index leads straight to the matching verdicts."""
    return wanted.names_ids or wanted.mode is not None
