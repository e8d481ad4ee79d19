"""Records since when, and why, the receivers have been refusing spans."""

from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock

_NAME = "ingest_refusals"
# Refusals with no longer gap between them count as one period.
_LONGEST_GAP_SECONDS = 900


class Refusals(NamedTuple):
    """One period of refusals. `cause` is the latest, in full sentences that say what to do."""

    first_at: float
    last_at: float
    cause: str


def record(connection: Connection, new: Refusals) -> None:
    hold_lock(connection, _NAME)
    earlier = recent(connection, new.first_at)
    state.put(connection, _NAME, list(new._replace(first_at=min(earlier.first_at, new.first_at)) if earlier else new))


def recent(connection: Connection, now: float) -> Refusals | None:
    """The latest period, if its last refusal was within the past 15 minutes."""
    stored = state.get(connection, _NAME)
    latest = Refusals(*stored) if stored else None
    return latest if latest and now - latest.last_at <= _LONGEST_GAP_SECONDS else None
