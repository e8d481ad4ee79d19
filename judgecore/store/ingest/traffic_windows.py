"""Reads the traffic counts for a window of time."""

from collections import Counter, defaultdict

from sqlalchemy import Connection, func, select

from judgecore.store.ingest.traffic import segment_traffic, traffic
from judgecore.store.sql import any_row, distinct_values
from judgecore.store.verdicts.rollups import hour_of, touched_hours
from judgecore.tally import OVERALL, STRATUM


def judgeable(connection: Connection, dimension: str, since: float | None, until: float | None) -> Counter[str]:
    """How many judgeable traces there were before any sampling, by value."""
    if dimension in (OVERALL[0], STRATUM):
        table, value, wanted = traffic, traffic.c.stratum, traffic.c.skip == ""
    else:
        table, value, wanted = segment_traffic, segment_traffic.c.value, segment_traffic.c.name == dimension
    query = select(value, func.sum(table.c.weight)).where(wanted, *touched_hours(table.c.hour, since, until))
    weights = dict(connection.execute(query.group_by(value)).all())
    if dimension == OVERALL[0]:
        weights = {OVERALL[1]: sum(weights.values())}
    return Counter({name: round(weight) for name, weight in weights.items()})


def mix(connection: Connection, since: float, until: float) -> dict[str, Counter[str]]:
    """Judgeable traces by the value of each segment, and of the stratum."""
    names = [STRATUM, *distinct_values(connection, segment_traffic.c.name)]
    return defaultdict(Counter, {name: judgeable(connection, name, since, until) for name in names})


def any_before(connection: Connection, moment: float) -> bool:
    return any_row(connection, traffic.c.skip == "", traffic.c.hour <= hour_of(moment))


def received_since(connection: Connection, since: float) -> int:
    """Counts all traces, including those that cannot be judged."""
    return int(connection.scalar(select(func.sum(traffic.c.traces)).where(traffic.c.hour >= hour_of(since))) or 0)
