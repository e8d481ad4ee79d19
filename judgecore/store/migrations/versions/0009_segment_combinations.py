"""Adds sums for each combination of segment values, and fills them from the verdicts that are still stored.

A verdict that has expired or was erased stays in the sums of its single segments, and is in no combination's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import add
from typing import Any

from alembic import op
from sqlalchemy import Column, Connection, MetaData, Table, Text, column, func, select, table

from judgecore.store.sql import Document, insert_rows
from judgecore.store.verdicts.sums import combinations
from judgecore.store.verdicts.sums.rollups import tallies
from judgecore.tally import Tally, evaluator_version_of
from judgecore.times import DAY, hour_of
from judgecore.verdict import Verdict

revision = "0009"
down_revision = "0008"

_KEY = ("dimension", "rubric", "rubric_version", "judge_version", "hour", "value")
_verdicts = table(
    "verdicts",
    column("traced_at"),
    column("replaced"),
    column("verdict", Document(Verdict)),
    column("also_counted", Document(list[Verdict])),
)


def upgrade() -> None:
    op.create_table(
        "segment_combinations",
        Column("id", Text, primary_key=True),
        Column("segments", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    connection = op.get_bind()
    rollups = Table("rollups", MetaData(), autoload_with=connection)
    # Later revisions may add sums that the table does not have yet.
    fields = [name for name in Tally._fields if name in rollups.c]
    next_time, end = select(func.min(_verdicts.c.traced_at)), 0
    while (first := connection.scalar(next_time.where(_verdicts.c.traced_at >= end))) is not None:
        day = int(first // DAY) * DAY
        end = day + DAY
        sums, seen = _sums(_verdicts_of_day(connection, day), day)
        combinations.add(connection, seen)
        rows = [(*key, first, *(getattr(each, name) for name in fields)) for key, each in sums.items()]
        insert_rows(connection, rollups, rows, names=[*_KEY, "judged_at", *fields])


def _verdicts_of_day(connection: Connection, day: int) -> Iterator[Verdict]:
    query = select(_verdicts.c.verdict, _verdicts.c.also_counted).where(
        _verdicts.c.traced_at >= day, _verdicts.c.traced_at < day + DAY, ~_verdicts.c.replaced
    )
    for verdict, also_counted in connection.execute(query.execution_options(yield_per=1000)):
        yield from (verdict, *(also_counted or ()))


def _sums(verdicts: Iterable[Verdict], day: int) -> tuple[dict[tuple[Any, ...], Tally], set[tuple[str, str]]]:
    sums: dict[tuple[Any, ...], Tally] = defaultdict(Tally)
    seen: set[tuple[str, str]] = set()
    for verdict, own in tallies(verdicts):
        evaluator, hour = evaluator_version_of(verdict), hour_of(verdict.traced_at)
        of_hour, of_day = combinations.of_verdict(verdict)
        seen.update((of_hour, of_day))
        for key in (
            (combinations.BY_HOUR, *evaluator, hour, of_hour[0]),
            (combinations.BY_DAY, *evaluator, day, of_day[0]),
        ):
            sums[key] = Tally._make(map(add, sums[key], own))
    return sums, seen
