"""Reads recent traffic for the cost estimate. Times are those of the traces, not of their arrival."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from judgecore.store.ingest.samples import samples
from judgecore.store.ingest.traffic import traffic
from judgecore.times import HOUR
from judgecore.trace import Sample


def strata(connection: Connection, since: float) -> dict[str, tuple[int, int]]:
    """How many judgeable traces there were, and how many were sampled, from the hour that holds `since`."""
    query = select(traffic.c.stratum, func.sum(traffic.c.traces), func.sum(traffic.c.sampled))
    query = query.where(traffic.c.skip == "", traffic.c.hour > since - HOUR).group_by(traffic.c.stratum)
    return {stratum: (int(traces), int(sampled)) for stratum, traces, sampled in connection.execute(query) if traces}


def span_seconds(connection: Connection, since: float) -> float:
    """Returns the time from the first to the last sampled trace among those that `strata` counts."""
    counted = samples.c.traced_at >= since // HOUR * HOUR
    first, last = (connection.scalar(select(end(samples.c.traced_at)).where(counted)) for end in (func.min, func.max))
    return float((last or 0) - (first or 0))


def some_samples(connection: Connection, since: float, limit: int) -> Iterator[Sample]:
    """Returns the samples with the lowest trace ids. Ids are random, so these are a random subset."""
    ids = select(samples.c.trace_id).where(samples.c.traced_at >= since // HOUR * HOUR)
    query = select(samples.c.sample).where(samples.c.trace_id.in_(ids.order_by(samples.c.trace_id).limit(limit)))
    return iter(connection.scalars(query.execution_options(yield_per=20)))
