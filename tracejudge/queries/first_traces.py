"""Tells a new user that the first traces are all judged, and what happens after them."""

from sqlalchemy import Connection

from judgecore.settings.sampling import Sampling
from judgecore.store.ingest import first_traces
from judgecore.store.ingest.counts import traffic
from judgecore.store.ingest.first_traces import FIRST_TRACES

# By then, a user has seen the sampling at work.
_SHOWN_UNTIL_TRACES = 10 * FIRST_TRACES


def first_traces_notice(connection: Connection, sampling: Sampling) -> str | None:
    """Is None once the database is no longer new, and where the first traces are sampled like any others."""
    left, taken = first_traces.get(connection)
    if sampling.successes in (0, 1) or not (left or taken):
        return None
    if left:
        opening = f"The first {FIRST_TRACES} traces are all judged ({left} to go). After them,"
    elif sum(n.traces for (skip, _), n in traffic.totals(connection).items() if not skip) < _SHOWN_UNTIL_TRACES:
        opening = f"The first {FIRST_TRACES} traces were all judged. From now on,"
    else:
        return None
    return f"{opening} {usual_sampling(sampling)}"


def usual_sampling(sampling: Sampling) -> str:
    return (
        f"{sampling.failed_tools * 100:.4g}% of traces with a failed tool call are judged, and "
        f"{sampling.successes * 100:.4g}% of the others{', unless a rule sets another rate' * bool(sampling.rules)}. "
        "To judge them all, set `sampling.successes: 1`."
    )
