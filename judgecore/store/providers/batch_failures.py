"""Records since when each judge's batch API has been failing, to tell an outage from a normal long wait."""

from sqlalchemy import Connection, select

from judgecore.store import state
from judgecore.store.providers.batches import batch_prompts


def note(connection: Connection, judge: str, cause: str | None, now: float) -> None:
    """`cause` is None for a request that succeeded."""
    since, _ = state.get(connection, f"batch_failure:{judge}") or (now, None)
    state.put(connection, f"batch_failure:{judge}", cause and (min(since, now), cause))


def cause_since(connection: Connection, before: float) -> str | None:
    """Returns the error of a batch API that has queued prompts and was already failing at `before`, if any."""
    for judge in connection.scalars(select(batch_prompts.c.judge).distinct()).all():
        since, cause = state.get(connection, f"batch_failure:{judge}") or (before, None)
        if since < before:
            return str(cause)
    return None
