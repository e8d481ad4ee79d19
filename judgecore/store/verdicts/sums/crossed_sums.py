"""Reads the hourly sums of the traffic that has several segment values at once."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from struct import Struct
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from judgecore.breakdown import Breakdown
from judgecore.store.sql import among, unindexed
from judgecore.store.verdicts.sums import combinations, rollups
from judgecore.store.verdicts.sums.bursts import burst_sums
from judgecore.store.verdicts.sums.combinations import BY_DAY, BY_HOUR
from judgecore.tally import OVERALL, TIME_OF_DAY, EvaluatorVersion, Tally, total
from judgecore.times import DAY, HOUR, hour_of, hour_rounded_up

_sums = rollups.rollups.c
_END_OF_TIME = 2**40
_CHECKED_WEIGHT = {"bottom_shift_w": "bottom_done_w", "audit_shift_w": "audit_w"}


class Lifetime(NamedTuple):
    """The first and last hour in which some traffic had verdicts, and the traffic that they stand for."""

    first_hour: int
    last_hour: int
    weight: float


def totals(
    connection: Connection, evaluator: EvaluatorVersion, breakdown: Breakdown, since: float | None, until: float | None
) -> dict[str, Tally]:
    """Returns the sums of each group. One segment alone is read from its own sums, which are fewer."""
    if len(breakdown.names) > 1:
        parts = _by_combination(connection, evaluator, breakdown, since, until)
    else:
        name = min(breakdown.names, default=OVERALL[0])
        by_value = rollups.totals(connection, evaluator, name, since, until)
        parts = [({name: value}, sums) for value, sums in by_value.items()]
    groups = defaultdict(list)
    for values, sums in parts:
        if (group := breakdown.group_of(values)) is not None:
            groups[group].append(sums)
    return {group: total(each) for group, each in groups.items()}


def uncombined(connection: Connection, evaluator: EvaluatorVersion, since: float | None, until: float | None) -> int:
    """Counts the verdicts that are in no combination's sums, because they were deleted before those were first kept."""
    combined = sum(
        connection.scalar(select(func.sum(_sums.verdicts)).where(*span)) or 0
        for span in _spans(evaluator, since, until, has_days=True)
    )
    return max(round(rollups.overall(connection, evaluator, since, until).verdicts - combined), 0)


def hours_of_shared_days(
    connection: Connection,
    evaluator: EvaluatorVersion,
    name: str,
    values: Sequence[str],
    since: float | None,
    until: float | None,
) -> list[int]:
    """Returns the hours of each day on which one of these values of a segment has verdicts, and another too."""
    query = select(func.min(_sums.hour), func.max(_sums.hour)).where(
        *rollups.of_evaluators([evaluator], [name]), *rollups.touched_hours(_sums.hour, since, until)
    )
    has_value = func.count().filter(_sums.value.in_(values)) > 0
    query = query.group_by(_sums.hour // DAY).having(func.count(_sums.value.distinct()) > 1, has_value)
    return [hour for first, last in connection.execute(query) for hour in range(first, last + HOUR, HOUR)]


def by_hour(
    connection: Connection,
    evaluator: EvaluatorVersion,
    segments: Mapping[str, str],
    hours: Sequence[int],
    fields: Sequence[str],
) -> tuple[list[dict[str, str]], "array[float]"]:
    """Returns the combinations' values, and rows laid end to end: a place in that list, an hour, and the `fields`.

    The sums of bursts are further rows with their signs changed, so that bursts cancel out when rows are added up.
    """
    places: dict[str, int] = {}
    overall = rollups.overall(connection, evaluator, min(hours, default=0), max(hours, default=0) + HOUR)
    # A field that is zero for all traffic is filled with zero bytes and not read.
    read = [name for name in fields if _may_occur(name, overall)]
    numbers, pack = array("d"), Struct("dd" + "".join("d" if name in read else "8x" for name in fields)).pack
    for table in rollups.rollups, burst_sums:
        sums = (-table.c[name] if table is burst_sums else table.c[name] for name in read)
        query = select(table.c.value, table.c.hour, *sums).where(among(connection, table.c.hour, hours))
        query = query.where(*rollups.of_evaluators([evaluator], [BY_HOUR], table), *_having(segments, table))
        # The driver's own rows are read, since wrapping so many would take longer than the query.
        with connection.execute(query) as result:
            while rows := result.cursor.fetchmany(200):
                numbers.frombytes(b"".join([pack(places.setdefault(row[0], len(places)), *row[1:]) for row in rows]))
    values = combinations.values_of(connection, places)
    return [values[id_] for id_ in places], numbers


def _may_occur(name: str, overall: Tally) -> bool:
    """Shifts can cancel out, so they are known to be zero only if no verdict was checked in that way."""
    if name in _CHECKED_WEIGHT:
        return bool(getattr(overall, _CHECKED_WEIGHT[name]))
    return "shift" in name or bool(getattr(overall, name))


def lifetimes(connection: Connection, rubric: str, since: float) -> list[tuple[dict[str, str], Lifetime]]:
    """Returns each combination's values and when it had verdicts, under any version of the rubric and its judges."""
    query = select(_sums.value, func.min(_sums.hour), func.max(_sums.hour), func.sum(_sums.all_w))
    query = query.where(_sums.dimension == BY_HOUR, _sums.rubric == rubric, _sums.hour >= since, _sums.verdicts > 0)
    rows = connection.execute(query.group_by(_sums.value)).all()
    values = combinations.values_of(connection, [row[0] for row in rows])
    return [(values[row[0]], Lifetime._make(row[1:])) for row in rows]


def _by_combination(
    connection: Connection, evaluator: EvaluatorVersion, breakdown: Breakdown, since: float | None, until: float | None
) -> list[tuple[dict[str, str], Tally]]:
    query = select(_sums.value, *rollups.sums_of(Tally._fields)).group_by(_sums.value)
    rows = [
        row
        for span in _spans(evaluator, since, until, has_days=TIME_OF_DAY not in breakdown.names)
        for row in connection.execute(query.where(*span, *_having(breakdown.segments)))
    ]
    values = combinations.values_of(connection, {row[0] for row in rows})
    return [(values[row[0]], Tally._make(row[1:])) for row in rows]


def _having(segments: Mapping[str, str], table: Table = rollups.rollups) -> list[ColumnElement[bool]]:
    # `unindexed` keeps SQLite from looking up every matching combination in every hour.
    return [unindexed(table.c.value).in_(combinations.ids_with(segments))] if segments else []


def _spans(
    evaluator: EvaluatorVersion, since: float | None, until: float | None, has_days: bool
) -> list[list[ColumnElement[bool]]]:
    """Cuts a window into its whole days and the hours before and after them, and returns the conditions for each."""
    start, end = hour_of(since or 0), _END_OF_TIME if until is None else hour_rounded_up(until)
    first, last = math.ceil(start / DAY) * DAY, end // DAY * DAY
    spans = [(BY_HOUR, start, first), (BY_DAY, first, last), (BY_HOUR, last, end)]
    return [
        [*rollups.of_evaluators([evaluator], [dimension]), *rollups.touched_hours(_sums.hour, low, high)]
        for dimension, low, high in (spans if has_days and first < last else [(BY_HOUR, start, end)])
    ]
