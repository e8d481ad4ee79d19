"""Opens connections and transactions, with one interface for SQLite and PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr
from sqlalchemy import Connection, Engine, create_engine, event, exc, make_url

from judgecore.errors import DatabaseUnavailable, UserError
from judgecore.settings import Settings
from judgecore.store.schema import bring_up_to_date

WAL_SIZE_LIMIT = 64 * 2**20
_SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    # An acknowledged request must outlive a power cut.
    "synchronous = FULL",
    # Deleted text must not linger in free pages.
    "secure_delete = ON",
    # Trace ids are random, so each commit touches pages all over. Checkpointing seldom writes each of them only once.
    "wal_autocheckpoint = 10000",
    f"journal_size_limit = {WAL_SIZE_LIMIT}",
)
# The cache is in KiB, and the wait in milliseconds: that of each try in `_take_write_lock`.
_WRITER_PRAGMAS = (*_SQLITE_PRAGMAS, "cache_size = -32768", "busy_timeout = 8")
_WAIT_SECONDS = 8  # Under the ten seconds after which OTLP exporters give up on a request.
# SQLite reports a full disk as the first, and a quota or a limit on file size as the second.
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
# PostgreSQL's code for a write to a read-only server. Hosted servers turn read-only when their disk is nearly full.
_READ_ONLY = "25006"


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._url = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise UserError("`database` is not a valid URL. Percent-encode any @, : or / in the password.") from None
        self.file = Path(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None
        if self.file:
            self._engine = create_engine(self._url, connect_args={"timeout": _WAIT_SECONDS}, max_overflow=-1)
            # One connection does all the writing, since another's commit would empty its cache.
            self._write_engine = create_engine(self._url, connect_args={"timeout": _WAIT_SECONDS}, pool_size=1)
            event.listen(self._engine, "connect", partial(_prepare_sqlite, _SQLITE_PRAGMAS))
            event.listen(self._write_engine, "connect", partial(_prepare_sqlite, _WRITER_PRAGMAS))
        else:
            self._engine = self._write_engine = create_engine(
                self._url,
                connect_args={"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 15},
                pool_pre_ping=True,
                pool_timeout=_WAIT_SECONDS,
                max_overflow=15,
            )
            event.listen(self._engine, "connect", _prepare_postgresql)
        self._engine.hide_parameters = self._write_engine.hide_parameters = True
        # SQLite's own wait for the write lock is a sleep-and-retry loop, which starves busy threads.
        self._writer = threading.Lock() if self.file else nullcontext()

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Connects, creating the database or migrating it if need be."""
        database = cls(settings.database.get_secret_value())
        if database.file and not database.file.exists():
            try:
                database.file.touch(mode=0o600)
            except OSError as error:
                raise UserError(f"Cannot create the database {database.file}: {error.strerror}.") from None
        bring_up_to_date(database)
        return database

    @classmethod
    def scratch(cls, folder: Path) -> Self:
        return cls.open(Settings(database=SecretStr(f"sqlite:///{folder / 'scratch.db'}"), export=()))

    def __str__(self) -> str:
        return str(self.file or self._url.set(drivername="postgresql", query={}))

    def read(self) -> AbstractContextManager[Connection]:
        return self._connect(self._engine)

    @contextmanager
    def _connect(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise DatabaseUnavailable(f"The database {self} is unavailable: {cause}") from None
        except exc.DatabaseError as error:
            if type(error.orig) is sqlite3.DatabaseError:
                raise DatabaseUnavailable(f"The database {self} cannot be read: {error.orig}") from None
            if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                raise DatabaseUnavailable(f"The database {self} is read-only: a standby, or short of disk.") from None
            raise

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Gives a connection on which all reads see the same state of the database."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Runs one transaction and commits it at the end of the block. Do not nest it or make network calls in it."""
        with self._writer, self._connect(self._write_engine) as connection:
            try:
                if self.file:
                    _take_write_lock(connection)
                yield connection
                connection.commit()
            except exc.OperationalError as error:
                if getattr(error.orig, "sqlite_errorcode", None) in _NO_ROOM:
                    _reuse_log(connection)
                raise

    def close(self) -> None:
        self._engine.dispose()
        self._write_engine.dispose()


def _take_write_lock(connection: Connection) -> None:
    """Tries often. SQLite's own wait sleeps for up to 100 ms at a time, during which the lock may go unused."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return
        except exc.OperationalError as error:
            is_busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise


def _reuse_log(connection: Connection) -> None:
    """Checkpoints the write-ahead log. On a full disk it never grows to the size at which SQLite would do so."""
    with suppress(exc.OperationalError):
        connection.rollback()
        connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")


def _prepare_sqlite(pragmas: tuple[str, ...], connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, _record: Any) -> None:
    # Compiling a query to machine code takes a tenth of a second or more, which none of ours wins back.
    connection.execute("SET jit = off")
    connection.commit()
