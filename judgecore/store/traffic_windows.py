"""Reads the traffic counts for a window of time."""

from collections import Counter

import orjson
from sqlalchemy import Connection, func, select

from judgecore.store.rollups import hour_of, touched_hours
from judgecore.store.traffic import traffic
from judgecore.tally import OVERALL, STRATUM


def judgeable(connection: Connection, dimension: str, since: float | None, until: float | None) -> Counter[str]:
    """How many judgeable traces there were before any sampling, by value. Those without one count under ""."""
    query = select(func.sum(traffic.c.weight)).where(traffic.c.skip == "", *touched_hours(traffic.c.hour, since, until))
    if dimension == OVERALL[0]:
        return Counter({OVERALL[1]: round(connection.scalar(query) or 0)})
    column = traffic.c.stratum if dimension == STRATUM else traffic.c.segments
    counts: dict[str, float] = {}
    for weight, cell in connection.execute(query.add_columns(column).group_by(column)):
        value = cell if dimension == STRATUM else orjson.loads(cell).get(dimension, "")
        counts[value] = counts.get(value, 0) + weight
    return Counter({value: round(weight) for value, weight in counts.items()})


def any_before(connection: Connection, moment: float) -> bool:
    query = select(traffic.c.hour).where(traffic.c.skip == "", traffic.c.hour <= hour_of(moment))
    return connection.scalar(query.limit(1)) is not None


def received_since(connection: Connection, since: float) -> int:
    """Judgeable or not."""
    return int(connection.scalar(select(func.sum(traffic.c.traces)).where(traffic.c.hour >= hour_of(since))) or 0)
