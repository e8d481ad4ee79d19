"""Column types and statements that hide the differences between SQLite and PostgreSQL."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

import orjson
from pydantic import TypeAdapter
from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    any_,
    exists,
    func,
    literal,
    literal_column,
    select,
    type_coerce,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from judgecore.chunks import chunks

metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})

# SQLite numbers rows by itself only in a column declared as INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")
# At 40 columns this is still well under the 32,766 parameters that SQLite takes.
_ROWS_A_STATEMENT = 128

T = TypeVar("T")


class AnyText(TypeDecorator[str]):
    """Text that users supply. PostgreSQL refuses NUL, so it is replaced on both databases."""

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


def among(connection: Connection, column: ColumnElement[Any], values: Iterable[str | int]) -> ColumnElement[bool]:
    """Builds `column IN values` with one parameter, since one for each value takes longer to build than to run."""
    if connection.dialect.name == "postgresql":
        return column == any_(literal(list(values), ARRAY(column.type)))
    return column.in_(select(literal_column("value")).select_from(func.json_each(orjson.dumps(list(values)).decode())))


class _Unindexed(FunctionElement[Any]):
    inherit_cache = True


@compiles(_Unindexed)
def _write_unindexed(element: _Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    return ("+" if compiler.dialect.name == "sqlite" else "") + compiler.process(element.clauses, **options)


def unindexed(column: ColumnElement[T]) -> ColumnElement[T]:
    """Keeps SQLite, which has no statistics here, from choosing the column's index over a better one.

    PostgreSQL gets the plain column. It has statistics for that but not for an expression, which it takes to match
    hardly any rows, and it would then choose joins that take time in proportion to the square of their number.
    """
    return type_coerce(_Unindexed(column), column.type)


def looked_up(connection: Connection, indexed: ColumnElement[T], key: ColumnElement[T]) -> ColumnElement[bool]:
    """Builds the join `indexed = key` so that each key is looked up in the index, and the large table is not read."""
    if connection.dialect.name == "postgresql":
        # PostgreSQL cannot join on this form by hashing or merging.
        return indexed == any_(postgresql.array([key]))
    return indexed == unindexed(key)


def insert_rows(
    connection: Connection, table: Table, rows: Iterable[Sequence[Any]], rest: str = "", names: Sequence[str] = ()
) -> list[Any]:
    """Each row has a value for every column, or for those in `names`. `rest` is ON CONFLICT and RETURNING, as SQL.

    Many rows go to the driver in one statement: SQLAlchemy takes longer over a row than the database does.
    """
    columns = [table.c[name] for name in names] or list(table.c)
    marks = f"({', '.join(['?' if connection.dialect.paramstyle == 'qmark' else '%s'] * len(columns))})"
    opening = f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)}) VALUES"
    returned: list[Any] = []
    for chunk in chunks(rows, _ROWS_A_STATEMENT):
        values = list(chain.from_iterable(chunk))
        for place, column in enumerate(columns):
            if isinstance(kind := column.type, AnyText | Document):
                its = slice(place, None, len(columns))
                values[its] = [kind.process_bind_param(value, connection.dialect) for value in values[its]]
        result = connection.exec_driver_sql(f"{opening} {', '.join([marks] * len(chunk))} {rest}", tuple(values))
        returned += result.all() if result.returns_rows else ()
    return returned


def _replacing(table: Table, change: str = "excluded.{name}") -> str:
    """The ON CONFLICT clause that sets every column after the primary key."""
    changes = (f"{name} = {change.format(name=name)}" for name, column in table.c.items() if not column.primary_key)
    return f"ON CONFLICT ({', '.join(table.primary_key.c.keys())}) DO UPDATE SET {', '.join(changes)}"


def increase(connection: Connection, table: Table, amounts: Mapping[Any, Sequence[float]]) -> None:
    """Adds to the columns after the primary key. Rows go in order, so that two writers cannot deadlock over them."""
    rows = [(*key, *amounts[key]) for key in sorted(amounts)]
    insert_rows(connection, table, rows, _replacing(table, f"{table.name}.{{name}} + excluded.{{name}}"))


def put_rows(connection: Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    """Inserts the rows, replacing any that have the same primary key. No two of them may share a key."""
    insert_rows(connection, table, rows, _replacing(table))


def distinct_values(connection: Connection, column: ColumnElement[str]) -> Iterator[str]:
    """Yields the non-empty values by stepping along the column's index, where DISTINCT would read every row."""
    value = ""
    while value := connection.scalar(select(func.min(column)).where(column > value)) or "":
        yield value


def any_row(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
    return bool(connection.scalar(select(exists().where(*conditions))))


def hold_lock(connection: Connection, name: str) -> None:
    """Keeps other holders of `name` waiting until this transaction ends. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))
