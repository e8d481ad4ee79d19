"""Column types and statements that hide the differences between SQLite and PostgreSQL."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import orjson
from pydantic import TypeAdapter
from sqlalchemy import BigInteger, Connection, Dialect, Integer, MetaData, Table, Text, TypeDecorator, func, select
from sqlalchemy.dialects import postgresql, sqlite

metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})

# SQLite numbers rows by itself only in a column declared as INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")
T = TypeVar("T")


class AnyText(TypeDecorator[str]):
    """Text from outside. PostgreSQL refuses NUL, so it is replaced on both databases."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Document(TypeDecorator[T], Generic[T]):
    """A value of the given type, kept as JSON text. Keys are sorted, so equal values group together."""

    impl = Text
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self._adapter: TypeAdapter[T] | None = None

    def process_bind_param(self, value: T | None, dialect: Dialect) -> str | None:
        return None if value is None else orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> T | None:
        # Built on first use, since most commands read few tables and must start quickly.
        self._adapter = self._adapter or TypeAdapter(self.kind)
        return None if value is None else self._adapter.validate_json(value)


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def increase(connection: Connection, table: Table, amounts: Mapping[Any, Sequence[float]]) -> None:
    """Adds to the columns after the primary key. Rows go in order, so that two writers cannot deadlock over them."""
    if not amounts:
        return
    insert = upsert(connection, table)
    sums = {column.name: column + insert.excluded[column.name] for column in table.c if not column.primary_key}
    rows = [dict(zip(table.c.keys(), (*key, *amounts[key]), strict=True)) for key in sorted(amounts)]
    connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=sums), rows)


def hold_lock(connection: Connection, name: str) -> None:
    """Keeps other holders of `name` waiting until this transaction ends. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))
