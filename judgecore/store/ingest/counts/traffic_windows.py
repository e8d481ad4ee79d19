"""Reads the traffic counts and samples of a window of time. Times are the traces' own, not those of their arrival."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from judgecore.store.ingest.counts.traffic import TABLES, traffic
from judgecore.store.ingest.samples import samples
from judgecore.store.sql import any_row, distinct_values
from judgecore.store.verdicts.sums.rollups import touched_hours
from judgecore.tally import OVERALL, STRATUM
from judgecore.times import HOUR, hour_of
from judgecore.trace import Sample, Scope


def judgeable(
    connection: Connection, dimension: str, since: float | None, until: float | None, scope: Scope = "trace"
) -> Counter[str]:
    """How many judgeable traces or conversations there were before any sampling, by value."""
    traffic, segment_traffic = TABLES[scope]
    if dimension in (OVERALL[0], STRATUM):
        table, value, wanted = traffic, traffic.c.stratum, traffic.c.skip == ""
    else:
        table, value, wanted = segment_traffic, segment_traffic.c.value, segment_traffic.c.name == dimension
    query = select(value, func.sum(table.c.weight)).where(wanted, *touched_hours(table.c.hour, since, until))
    weights = dict(connection.execute(query.group_by(value)).all())
    if dimension == OVERALL[0]:
        weights = {OVERALL[1]: sum(weights.values())}
    return Counter({name: round(weight) for name, weight in weights.items()})


def mix(connection: Connection, since: float, until: float, scope: Scope = "trace") -> dict[str, Counter[str]]:
    """Judgeable traces by the value of each segment, and of the stratum."""
    names = [STRATUM, *distinct_values(connection, TABLES[scope].by_segment.c.name)]
    return defaultdict(Counter, {name: judgeable(connection, name, since, until, scope) for name in names})


def any_before(connection: Connection, moment: float) -> bool:
    return any_row(connection, traffic.c.skip == "", traffic.c.hour <= hour_of(moment))


def received_since(connection: Connection, since: float) -> int:
    """Counts all traces, including those that cannot be judged."""
    return int(connection.scalar(select(func.sum(traffic.c.traces)).where(traffic.c.hour >= hour_of(since))) or 0)


def strata(connection: Connection, since: float, scope: Scope = "trace") -> dict[str, tuple[int, int]]:
    """How many judgeable traces there were, and how many were sampled, from the hour that holds `since`."""
    traffic = TABLES[scope].by_stratum
    query = select(traffic.c.stratum, func.sum(traffic.c.traces), func.sum(traffic.c.sampled))
    query = query.where(traffic.c.skip == "", traffic.c.hour > since - HOUR).group_by(traffic.c.stratum)
    return {stratum: (int(traces), int(sampled)) for stratum, traces, sampled in connection.execute(query) if traces}


def span_seconds(connection: Connection, since: float) -> float:
    """Returns the time from the first to the last sampled trace among those that `strata` counts."""
    counted = samples.c.traced_at >= since // HOUR * HOUR
    first, last = (connection.scalar(select(end(samples.c.traced_at)).where(counted)) for end in (func.min, func.max))
    return float((last or 0) - (first or 0))


def some_samples(connection: Connection, since: float, limit: int, scope: Scope = "trace") -> Iterator[Sample]:
    """Returns the samples with the lowest trace ids. Ids are random, so these are a random subset."""
    ids = select(samples.c.trace_id).where(samples.c.traced_at >= since // HOUR * HOUR, samples.c.scope == scope)
    query = select(samples.c.sample).where(samples.c.trace_id.in_(ids.order_by(samples.c.trace_id).limit(limit)))
    return iter(connection.scalars(query.execution_options(yield_per=20)))
