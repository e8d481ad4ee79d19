"""Sums and lists a window's failures by mode, and sums the traffic that they are compared with."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, Table, Text, and_, case, distinct, false, func, select, type_coerce

from judgecore.store.failures.failures import failures
from judgecore.store.sql import unindexed
from judgecore.store.verdicts.search_index.search import IDENTITY
from judgecore.store.verdicts.sums import bursts, combinations, rollups
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.tally import FAILED_TOOL, OVERALL, EvaluatorVersion, Series
from judgecore.times import HOUR
from judgecore.verdict import Verdict

_row = failures.c
# A sorted failure also stands for those that were not drawn for sorting.
_WEIGHT = _row.weight / _row.sort_probability
# `unindexed` keeps SQLite from reading the index of modes, which would cover all of the rubric's time.
_IS_SORTED = unindexed(_row.mode_id).is_not(None)


class FailureScope(NamedTuple):
    """The traffic of some whole hours that has all of `segments`. The evaluators share one rubric version.

    The stratum counts as a segment, and so does a failed tool if it is the only one.
    """

    evaluators: Sequence[EvaluatorVersion]
    since: float
    until: float
    segments: Mapping[str, str]


class ModeSums(NamedTuple):
    """`weight2` adds up the square of each conversation's weight, as its turns tend to fail in the same way.

    `steady_weight` and `steady_weight2` leave out the failures that are in a burst.
    """

    failures: int = 0
    weight: float = 0
    weight2: float = 0
    steady_weight: float = 0
    steady_weight2: float = 0


class TrafficSums(NamedTuple):
    """The weight of the scored verdicts, the sum of its squares, and the weight of those that failed."""

    weight: float = 0
    weight2: float = 0
    failed: float = 0


def by_mode(connection: Connection, scope: FailureScope) -> tuple[dict[int, ModeSums], float]:
    """Returns each mode's sums, and the weight of the failures that are sorted or were passed over at random."""
    is_passed_over = and_(_row.due_at.is_(None), _row.sort_probability < 1, _row.tries == 0)
    in_burst = _in_burst(connection, scope)
    together = (
        select(
            *_row["mode_id", "conversation_id"],
            func.count().label("failures"),
            func.sum(_row.weight).label("sampled"),
            func.sum(_WEIGHT).label("weight"),
            func.sum(_WEIGHT * _WEIGHT).label("weight2"),
            func.sum(case((in_burst, 0.0), else_=_WEIGHT)).label("steady"),
            func.sum(case((in_burst, 0.0), else_=_WEIGHT * _WEIGHT)).label("steady2"),
        )
        .where(*_within(scope), _row.sort_probability > 0, _IS_SORTED | is_passed_over)
        .group_by(*_row["mode_id", "conversation_id"])
        .subquery()
        .c
    )
    is_alone = together.conversation_id.is_(None)
    query = select(
        together.mode_id,
        func.sum(together.sampled),
        func.sum(together.failures),
        func.sum(together.weight),
        func.sum(case((is_alone, together.weight2), else_=together.weight * together.weight)),
        func.sum(together.steady),
        func.sum(case((is_alone, together.steady2), else_=together.steady * together.steady)),
    )
    rows = connection.execute(query.group_by(together.mode_id)).all()
    found = {mode_id: ModeSums(int(count), *rest) for mode_id, _, count, *rest in rows if mode_id is not None}
    return found, sum(row[1] for row in rows)


def users_by_mode(connection: Connection, scope: FailureScope) -> dict[int, int]:
    query = select(_row.mode_id, func.count(distinct(_row.user_id))).group_by(_row.mode_id)
    return dict(connection.execute(query.where(*_within(scope), _IS_SORTED)).all())


def by_series(connection: Connection, scope: FailureScope) -> dict[int, dict[Series, tuple[float, float]]]:
    """Returns each mode's weight and sum of squared weights, overall and by segment and failed tool, less bursts."""
    key = _row.mode_id, type_coerce(_row.segments, Text), type_coerce(_row.failed_tools, Text)
    query = select(*key, func.sum(_WEIGHT), func.sum(_WEIGHT * _WEIGHT)).group_by(*key)
    query = query.where(*_within(scope), _IS_SORTED, ~_in_burst(connection, scope))
    found: dict[int, dict[Series, tuple[float, float]]] = defaultdict(dict)
    for mode_id, segments, tools, weight, weight2 in connection.execute(query):
        for series in (OVERALL, *orjson.loads(segments).items(), *((FAILED_TOOL, t) for t in orjson.loads(tools))):
            so_far = found[mode_id].get(series, (0, 0))
            found[mode_id][series] = so_far[0] + weight, so_far[1] + weight2
    return found


def traffic(connection: Connection, scope: FailureScope, without_bursts: bool) -> TrafficSums:
    if len(scope.segments) > 1:
        return _sum_of(sums for _, sums in _hourly(connection, scope, [combinations.BY_HOUR], without_bursts))
    series = min(scope.segments.items(), default=OVERALL)
    return _sum_of(sums for each, sums in _hourly(connection, scope, series[:1], without_bursts) if each == series)


def steady_traffic_by_series(
    connection: Connection, scope: FailureScope, dimensions: Collection[str]
) -> dict[Series, TrafficSums]:
    """Leaves out bursts. Within a segment there are no sums for failed tools."""
    rows = _hourly(connection, scope, [combinations.BY_HOUR] if scope.segments else dimensions, without_bursts=True)
    values = combinations.values_of(connection, {value for (_, value), _ in rows}) if scope.segments else {}
    parts = defaultdict(list)
    for series, sums in rows:
        for each in values[series[1]].items() if scope.segments else [series]:
            parts[each].append(sums)
    return {series: _sum_of(sums) for series, sums in parts.items()}


def newest(
    connection: Connection, scope: FailureScope, mode_id: int | None, limit: int, skip: int = 0, steady: bool = False
) -> list[Verdict]:
    """Lists a mode's failures, or with None all failures, newest first. `steady` leaves out those in a burst."""
    query = select(*_row[IDENTITY], _row.traced_at).where(*_within(scope))
    if mode_id is not None:
        query = query.where(_row.mode_id == mode_id)
    if steady:
        query = query.where(~_in_burst(connection, scope))
    page = query.order_by(_row.traced_at.desc(), _row.trace_id.desc()).limit(limit).offset(skip).subquery()
    same_verdict = and_(*(page.c[name] == verdicts.c[name] for name in IDENTITY))
    joined = select(verdicts.c.verdict).join_from(page, verdicts, same_verdict)
    return list(connection.scalars(joined.order_by(page.c.traced_at.desc(), page.c.trace_id.desc())))


def modes_of_subject(connection: Connection, subject_id: str) -> dict[tuple[str, str], int]:
    """Returns the mode of each of a subject's sorted failures, by rubric and rubric version."""
    query = select(*_row["rubric", "rubric_version", "mode_id"]).where(_row.trace_id == subject_id)
    return {(rubric, version): mode for rubric, version, mode in connection.execute(query) if mode is not None}


def _within(scope: FailureScope) -> Iterator[ColumnElement[bool]]:
    rubric, version, _ = scope.evaluators[0]
    yield from (_row.rubric == rubric, _row.traced_at >= scope.since, _row.traced_at < scope.until)
    yield from (_row.rubric_version == version, _row.judge_version.in_([each[2] for each in scope.evaluators]))
    for name, value in scope.segments.items():
        if name == FAILED_TOOL:
            tools = type_coerce(_row.failed_tools, Text)
            yield func.replace(tools, orjson.dumps(value).decode(), "") != tools
        else:
            yield combinations.in_segment(failures, name, value)


def _in_burst(connection: Connection, scope: FailureScope) -> ColumnElement[bool]:
    """Only the failures from the first to the last hour with a burst are looked up, and most windows have none."""
    hour = bursts.burst_sums.c.hour
    query = select(func.min(hour), func.max(hour)).where(*_hours_of(bursts.burst_sums, scope, OVERALL[:1]))
    first, last = connection.execute(query).one()
    if first is None:
        return false()
    return _row.traced_at.between(first, last + HOUR) & bursts.in_burst(_row.trace_id, scope.evaluators[0].rubric)


def _hours_of(table: Table, scope: FailureScope, dimensions: Collection[str]) -> list[ColumnElement[bool]]:
    hours = rollups.touched_hours(table.c.hour, scope.since, scope.until)
    return [*rollups.of_evaluators(scope.evaluators, dimensions, table), *hours]


def _hourly(
    connection: Connection, scope: FailureScope, dimensions: Collection[str], without_bursts: bool
) -> list[tuple[Series, TrafficSums]]:
    """The sums of bursts come as rows of their own, with the sign reversed."""
    found = []
    for table, sign in [(rollups.rollups, 1), (bursts.burst_sums, -1)][: 1 + without_bursts]:
        sums = table.c
        amounts = (sign * func.sum(each) for each in (sums.scored_w, sums.scored_ww, sums.scored_w - sums.pass_w))
        query = select(sums.dimension, sums.value, *amounts).where(*_hours_of(table, scope, dimensions))
        if combinations.BY_HOUR in dimensions:
            # `unindexed` keeps SQLite from looking up every matching combination in every hour.
            query = query.where(unindexed(sums.value).in_(combinations.ids_with(scope.segments)))
        rows = connection.execute(query.group_by(sums.dimension, sums.value))
        found += [((dimension, value), TrafficSums(*rest)) for dimension, value, *rest in rows]
    return found


def _sum_of(parts: Iterable[TrafficSums]) -> TrafficSums:
    # Rounding keeps traffic that was all in a burst from being left with a tiny weight.
    return TrafficSums._make(round(sum(each), 6) for each in zip(TrafficSums(), *parts, strict=True))
