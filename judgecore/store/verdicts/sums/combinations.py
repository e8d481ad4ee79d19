"""Gives a short id to each combination of stratum and segment values that a verdict has had."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import orjson
from sqlalchemy import Column, ColumnElement, Connection, Select, Table, Text, func, select, type_coerce

from judgecore.store.sql import among, insert_rows, metadata
from judgecore.tally import STRATUM, TIME_OF_DAY, Series
from judgecore.verdict import Verdict

# These are the dimensions under which the hourly sums keep combinations. No segment can have such a name. A day's
# combination leaves out the time of day, and its sums let a long window be read from far fewer rows.
BY_HOUR, BY_DAY = "*hour", "*day"

# The values are not themselves the key of the sums, since they may be longer than PostgreSQL allows in an index.
combinations = Table(
    "segment_combinations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("segments", Text, nullable=False),
    sqlite_with_rowid=False,
)


def of_verdict(verdict: Verdict) -> tuple[tuple[str, str], tuple[str, str]]:
    """Returns the rows of the verdict's combinations: the one for its hour, and the one for its day."""
    return _rows(((STRATUM, verdict.stratum), *verdict.segments.items()))


@lru_cache(4096)
def _rows(series: tuple[Series, ...]) -> tuple[tuple[str, str], tuple[str, str]]:
    return _row(series), _row(each for each in series if each[0] != TIME_OF_DAY)


def _row(series: Iterable[Series]) -> tuple[str, str]:
    text = orjson.dumps(dict(series), option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(text, digest_size=10).hexdigest(), text.decode()


def add(connection: Connection, rows: Collection[tuple[str, str]]) -> None:
    insert_rows(connection, combinations, sorted(rows), "ON CONFLICT DO NOTHING")


def has_segment(segments: ColumnElement[object], name: str, value: str) -> ColumnElement[bool]:
    """Tests a JSON object of segments. LIKE would ignore letter case on SQLite and heed it on PostgreSQL."""
    text = type_coerce(segments, Text)
    return func.replace(text, orjson.dumps({name: value}).decode()[1:-1], "") != text


def in_segment(table: Table, name: str, value: str) -> ColumnElement[bool]:
    """Tests a row that has the columns `stratum` and `segments`. The stratum counts as a segment."""
    return table.c.stratum == value if name == STRATUM else has_segment(table.c.segments, name, value)


def ids_with(segments: Mapping[str, str]) -> Select[str]:
    return select(combinations.c.id).where(*(has_segment(combinations.c.segments, *each) for each in segments.items()))


def values_of(connection: Connection, ids: Collection[str]) -> dict[str, dict[str, str]]:
    rows = connection.execute(select(combinations).where(among(connection, combinations.c.id, ids)))
    return {id_: orjson.loads(segments) for id_, segments in rows}
