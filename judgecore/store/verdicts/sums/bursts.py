"""Stores the bursts of each day: which verdicts are in one, and the hourly sums that tests subtract for them.

No user id or request is copied here. The sums outlive erasure and expiry, like those that they are subtracted from.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import sub
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    Table,
    Text,
    delete,
    exists,
    func,
    select,
)

from judgecore.store.sql import Document, among, distinct_values, hold_lock, insert_rows, metadata, put_rows, unindexed
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.verdicts import Filter, verdicts
from judgecore.tally import OVERALL, EvaluatorVersion, Tally, total
from judgecore.times import DAY, WEEK, hour_of
from judgecore.verdict import Verdict


class RubricDay(NamedTuple):
    """`day` is the start of a UTC day, by the traces' own time."""

    rubric: str
    rubric_version: str
    day: int


@dataclass(frozen=True)
class DayBurst:
    """`traces` and `failed` are weighted, and `by_request` is false if the burst is all of one user's verdicts."""

    by_request: bool
    verdicts: int
    traces: float
    failed: float
    first_at: float
    last_at: float


class VerdictSource(NamedTuple):
    subject_id: str
    user_id: str | None
    request_fingerprint: str | None
    passed: bool | None


burst_days = Table(
    "burst_days",
    metadata,
    Column("rubric", Text, primary_key=True),
    Column("rubric_version", Text, primary_key=True),
    Column("day", BigInteger, primary_key=True),
    # This is the day's count from `judgments_by_day` at the time when its bursts were found.
    Column("judgments", Double, nullable=False),
    Column("bursts", Document(list[DayBurst]), nullable=False),
)
burst_verdicts = Table(
    "burst_verdicts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("trace_id", "rubric", "rubric_version")),
    Column("day", BigInteger, nullable=False),
    # This is the burst's place in its day's list.
    Column("place", Integer, nullable=False),
    Index(None, "rubric", "rubric_version", "day", "place"),
)
burst_sums = Table(
    "burst_sums",
    metadata,
    *(Column(column.name, column.type, primary_key=True) for column in rollups.rollups.primary_key),
    *(Column(name, Double, nullable=False) for name in Tally._fields),
    sqlite_with_rowid=False,
)


def judgments_by_day(connection: Connection, since: int) -> dict[RubricDay, float]:
    """Returns a count that rises when a verdict is stored, and again when a pending one is finished."""
    sums = rollups.rollups.c
    key = sums.rubric, sums.rubric_version, (sums.hour // DAY).label("day")
    query = select(*key, func.sum(2 * sums.verdicts - sums.pending))
    rows = connection.execute(query.where(sums.dimension == OVERALL[0], sums.hour >= since).group_by(*key))
    return {RubricDay(rubric, version, day * DAY): count for rubric, version, day, count in rows}


def judgments_when_searched(connection: Connection, since: int) -> dict[RubricDay, float]:
    query = select(*burst_days.primary_key, burst_days.c.judgments).where(burst_days.c.day >= since)
    return {RubricDay._make(row[:-1]): row.judgments for row in connection.execute(query)}


def sources(connection: Connection, key: RubricDay) -> list[VerdictSource]:
    query = select(*verdicts.c["trace_id", "user_id", "request_fingerprint", "first_passed"])
    wanted = Filter(rubric=key.rubric, rubric_version=key.rubric_version, since=key.day, until=key.day + DAY)
    return list(map(VerdictSource._make, connection.execute(query.where(*wanted.conditions_at_any_status())).all()))


def verdicts_on(connection: Connection, key: RubricDay, subject_ids: Collection[str]) -> list[Verdict]:
    its_rubric = unindexed(verdicts.c.rubric) == key.rubric, verdicts.c.rubric_version == key.rubric_version
    query = select(verdicts.c.verdict).where(among(connection, verdicts.c.trace_id, subject_ids), *its_rubric)
    return list(connection.scalars(query.order_by(verdicts.c.traced_at, verdicts.c.trace_id)))


def services_of(connection: Connection, key: RubricDay, subject_ids: Collection[str]) -> set[str | None]:
    query = select(verdicts.c.segments).where(
        among(connection, verdicts.c.trace_id, subject_ids), unindexed(verdicts.c.rubric) == key.rubric
    )
    return {segments.get("service") for segments in connection.scalars(query.distinct())}


def verdict_count(connection: Connection, key: RubricDay, services: Collection[str | None]) -> float:
    """Counts the day's verdicts in these services, or all of them if None is among the services."""
    sums = rollups.rollups.c
    series = (
        [sums.dimension == OVERALL[0]] if None in services else [sums.dimension == "service", sums.value.in_(services)]
    )
    its_day = sums.rubric == key.rubric, sums.rubric_version == key.rubric_version, *_hours_of(sums.hour, key)
    return connection.scalar(select(func.sum(sums.verdicts)).where(*series, *its_day)) or 0


def sum_rows(members: Sequence[Verdict]) -> list[tuple[Any, ...]]:
    """Returns the rows of `burst_sums` for a day's verdicts in bursts."""
    parts: dict[tuple[Any, ...], list[Tally]] = defaultdict(list)
    for verdict, amounts in rollups.tallies(members):
        for key in rollups.keys_of(verdict):
            parts[key].append(amounts)
    return [(*key, *map(math.fsum, zip(*amounts, strict=True))) for key, amounts in parts.items()]


def replace_day(
    connection: Connection,
    key: RubricDay,
    judgments: float,
    found: Sequence[tuple[DayBurst, Sequence[str]]],
    sums: Sequence[Sequence[Any]],
) -> None:
    """`found` has each burst with the subject ids of its verdicts, and `sums` comes from `sum_rows`."""
    hold_lock(connection, "bursts")
    if connection.scalar(select(burst_days.c.bursts).filter_by(**key._asdict())):
        connection.execute(delete(burst_verdicts).filter_by(**key._asdict()))
        old_sums = delete(burst_sums).filter_by(rubric=key.rubric, rubric_version=key.rubric_version)
        # Naming every dimension lets the database use the primary key.
        dimensions = burst_sums.c.dimension.in_([OVERALL[0], *distinct_values(connection, burst_sums.c.dimension)])
        connection.execute(old_sums.where(dimensions, *_hours_of(burst_sums.c.hour, key)))
    put_rows(connection, burst_days, [(*key, judgments, [burst for burst, _ in found])])
    members = [(subject_id, *key, place) for place, (_, ids) in enumerate(found) for subject_id in ids]
    put_rows(connection, burst_verdicts, members)
    insert_rows(connection, burst_sums, sums)


def is_mostly_deleted(connection: Connection, key: RubricDay) -> bool:
    """Whether most of the verdicts in the day's bursts have since been erased or have expired."""
    found = connection.scalar(select(burst_days.c.bursts).filter_by(**key._asdict())) or []
    left = connection.execute(select(func.count()).select_from(burst_verdicts).filter_by(**key._asdict())).scalar_one()
    return 2 * left < sum(burst.verdicts for burst in found)


def _hours_of(hour: ColumnElement[int], key: RubricDay) -> list[ColumnElement[bool]]:
    return rollups.touched_hours(hour, key.day, key.day + DAY)


def listed(connection: Connection, since: float | None, until: float | None) -> dict[RubricDay, list[DayBurst]]:
    """Returns the bursts of the days that touch the window."""
    days = rollups.touched_hours(burst_days.c.day, since and since // DAY * DAY, until)
    rows = connection.execute(select(*burst_days.primary_key, burst_days.c.bursts).where(*days))
    return {RubricDay._make(row[:-1]): row.bursts for row in rows if row.bursts}


def examples(connection: Connection, key: RubricDay, place: int, limit: int) -> list[Verdict]:
    query = select(burst_verdicts.c.trace_id).filter_by(**key._asdict(), place=place).limit(limit)
    return verdicts_on(connection, key, connection.scalars(query).all())


def in_burst(subject_id: ColumnElement[str], rubric: ColumnElement[str] | str) -> ColumnElement[bool]:
    return exists().where(burst_verdicts.c.trace_id == subject_id, unindexed(burst_verdicts.c.rubric) == rubric)


def steps_without_bursts(
    connection: Connection,
    evaluators: Sequence[EvaluatorVersion],
    wanted: Collection[str],
    since: int,
    until: int,
    step: int,
    fields: Sequence[str] = Tally._fields,
    value: str | None = None,
) -> Sequence[Sequence[Any]]:
    """Returns the rows of `rollups.steps`, less the verdicts that are in a burst."""
    arguments = connection, evaluators, wanted, since, until, step, fields, value
    in_bursts = {tuple(row[:3]): row[3:] for row in rollups.steps(*arguments, table=burst_sums)}
    # Rounding leaves exactly zero in a row that was all burst.
    return [
        (*row[:3], *(round(amount, 6) for amount in map(sub, row[3:], part)))
        if (part := in_bursts.get(tuple(row[:3])))
        else row
        for row in rollups.steps(*arguments)
    ]


def overall_without_bursts(connection: Connection, evaluator: EvaluatorVersion, since: float, until: float) -> Tally:
    rows = steps_without_bursts(connection, [evaluator], [OVERALL[0]], hour_of(since), math.ceil(until), WEEK)
    return total(Tally._make(row[3:]) for row in rows)
