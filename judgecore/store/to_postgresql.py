"""Copies an SQLite database into an empty PostgreSQL database, in one transaction."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Text, column, create_engine, exc, func, insert, inspect, select, table, text

from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.schema import VERSION_TABLE, bring_up_to_date
from judgecore.store.sql import hold_lock
from judgecore.store.verdicts.search_index import search

_INDEXES = text(
    "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index "
    "WHERE indrelid = CAST(:name AS regclass) AND indexrelid NOT IN (SELECT conindid FROM pg_constraint)"
)


class _OpenTransaction(Database):
    """Makes a migration run in the caller's transaction, so that the caller decides whether it is kept."""

    def __init__(self, url: str, connection: Connection) -> None:
        super().__init__(url)
        self._connection = connection

    def read(self) -> AbstractContextManager[Connection]:
        return nullcontext(self._connection)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        yield self._connection


def copy_to_postgresql(file: Path, url: str, on_table: Callable[[str, int], None]) -> dict[str, int]:
    """Returns the number of rows in each table. `on_table` is called with the same, as each table is done."""
    with closing(Database(url)) as database:
        if database.file:
            raise UserError("`database` names an SQLite file. Set it to the PostgreSQL database to copy into.")
        with _locked(file) as source, database.write() as target:
            try:
                hold_lock(target, "schema")
                _refuse_unless_empty(target, database)
                bring_up_to_date(_OpenTransaction(url, target))
                counts = {}
                for name in _tables(target):
                    counts[name] = _copy_table(source, target, name)
                    on_table(name, counts[name])
                return counts
            except (exc.DBAPIError, psycopg.Error, sqlite3.Error) as error:
                # The lines after the first quote the row, which may hold a user's text.
                cause = str(getattr(error, "orig", error)).partition("\n")[0]
                raise UserError(f"Nothing was copied from {file} to {database}: {cause}") from None


@contextmanager
def _locked(file: Path) -> Iterator[Connection]:
    """Keeps every other process out of the file. An older schema is migrated in a transaction that is rolled back."""
    if not file.is_file():
        raise UserError(f"There is no file {file}. Give the path of the SQLite database to copy.")
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(file, timeout=1, isolation_level=None))
    try:
        with engine.connect() as connection:
            # In this mode the lock is refused while any other process has the file open, even an idle one.
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
            connection.exec_driver_sql("BEGIN EXCLUSIVE")
            if not inspect(connection).has_table(VERSION_TABLE):
                raise UserError(f"{file} is not a database of tracejudge.")
            bring_up_to_date(_OpenTransaction(f"sqlite:///{file}", connection))
            yield connection
    except exc.DBAPIError as error:
        if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise UserError(f"Another process has {file} open. Stop every `serve` that uses it, then copy.") from None
        raise UserError(f"Cannot read {file}: {error.orig}.") from None
    finally:
        engine.dispose()


def _tables(connection: Connection) -> list[str]:
    return sorted(set(inspect(connection).get_table_names()) - {VERSION_TABLE})


def _count(connection: Connection, name: str) -> int:
    return connection.execute(select(func.count()).select_from(table(name))).scalar_one()


def _refuse_unless_empty(target: Connection, database: Database) -> None:
    """Tables without rows are accepted if they are ours, since any command creates them."""
    is_ours = inspect(target).has_table(VERSION_TABLE)
    for name in _tables(target):
        if is_ours:
            target.exec_driver_sql(f"LOCK TABLE {target.dialect.identifier_preparer.quote(name)}")
        if not is_ours or _count(target, name):
            raise UserError(f"The database {database} is not empty: see its table {name}. Copy into a new database.")


def _copy_table(source: Connection, target: Connection, name: str) -> int:
    columns = inspect(target).get_columns(name)
    names = [each["name"] for each in columns]
    # Building an index once at the end is much quicker than updating it for each row.
    indexes = target.execute(_INDEXES, {"name": name}).all()
    for index, _ in indexes:
        target.exec_driver_sql(f"DROP INDEX {index}")
    if name == search.entries.name:
        _copy_search_entries(source, target, names)
    else:
        _copy_rows(source, target, name, name, names)
    for _, definition in indexes:
        target.exec_driver_sql(definition.replace("%", "%%"))
    for each in columns:
        if each.get("autoincrement"):
            _continue_ids(source, target, name, each["name"])
    target.exec_driver_sql(f"ANALYZE {name}")
    if (copied := _count(target, name)) != (expected := _count(source, name)):
        raise UserError(f"Nothing was copied: the table {name} has {expected:,} rows, but {copied:,} arrived.")
    return copied


def _copy_rows(source: Connection, target: Connection, name: str, into: str, names: list[str]) -> None:
    """Streams the values as they are stored, without decoding their JSON."""
    listed = ", ".join(map(target.dialect.identifier_preparer.quote, names))
    reader: Any = source.connection.driver_connection
    writer: Any = target.connection.driver_connection
    with writer.cursor() as cursor, cursor.copy(f"COPY {into} ({listed}) FROM STDIN") as copy:
        for row in reader.execute(f"SELECT {listed} FROM {name}"):
            # PostgreSQL refuses NUL in text, so it gets the replacement that `AnyText` gives it.
            copy.write_row([value.replace("\0", "\ufffd") if type(value) is str else value for value in row])


def _copy_search_entries(source: Connection, target: Connection, names: list[str]) -> None:
    """SQLite keeps an entry's terms as text, from which PostgreSQL makes its own form of them."""
    name = search.entries.name
    target.exec_driver_sql(f"CREATE TEMPORARY TABLE entries_as_text (LIKE {name}) ON COMMIT DROP")
    target.exec_driver_sql("ALTER TABLE entries_as_text ALTER COLUMN terms TYPE text")
    _copy_rows(source, target, name, "entries_as_text", names)
    values = [search.terms_from_sqlite(column(each, Text)) if each == "terms" else column(each) for each in names]
    target.execute(insert(search.entries).from_select(names, select(*values).select_from(table("entries_as_text"))))


def _continue_ids(source: Connection, target: Connection, name: str, id_column: str) -> None:
    """The ids of deleted rows are not given out again, since other rows may still refer to them."""
    given = source.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": name})
    stored = source.scalar(select(func.max(column(id_column))).select_from(table(name)))
    if last := max(given or 0, stored or 0):
        target.execute(select(func.setval(func.pg_get_serial_sequence(name, id_column), last)))
