"""Brings a database to the schema of this version."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Table, column, inspect, select, table

from judgecore.errors import UserError
from judgecore.store.sql import hold_lock, metadata

if TYPE_CHECKING:
    from judgecore.store.database import Database

_MIGRATIONS = Path(__file__).with_name("migrations")
# The newest revision is read from the file names, so that a current database opens without importing Alembic.
HEAD = max(path.name.partition("_")[0] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))
VERSION_TABLE = "tracejudge_version"


def all_tables() -> list[Table]:
    """Importing a module declares its tables. That is put off until here, so that commands start quickly."""
    # ruff: disable[F401]
    from judgecore.store import alerts, state
    from judgecore.store.calibration import calibrations, distilled, labels
    from judgecore.store.failures import failures, modes
    from judgecore.store.ingest import buffer, conversations, decisions, pulled, samples
    from judgecore.store.ingest.counts import demand, segments, traffic
    from judgecore.store.ingest.feedback import feedback
    from judgecore.store.providers import batches, circuit_breakers, replies, spend
    from judgecore.store.queues import deliveries, inline_buffer, jobs, outbox, rejudging, schedule, workers
    from judgecore.store.verdicts import control_set, verdicts
    from judgecore.store.verdicts.search_index import search
    from judgecore.store.verdicts.sums import bursts, rollups, verdict_totals
    # ruff: enable[F401]

    return metadata.sorted_tables


def is_up_to_date(database: "Database") -> bool:
    with database.read() as connection:
        return _version(connection) == HEAD


def bring_up_to_date(database: "Database") -> None:
    if is_up_to_date(database):
        return
    from alembic import command, config

    with database.write() as connection:
        hold_lock(connection, "schema")
        version = _version(connection)
        if version and version > HEAD:
            raise UserError(
                f"The database {database} has schema {version}, from a newer tracejudge; this one knows up to {HEAD}. "
                "Upgrade tracejudge, or restore a backup from before the newer one ran."
            )
        if not version and (taken := {table.name for table in all_tables()} & {*inspect(connection).get_table_names()}):
            raise UserError(
                f"The database {database} holds another program's tables, such as {min(taken)}. "
                "Give tracejudge a database of its own."
            )
        migrations = config.Config(attributes={"connection": connection})
        migrations.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(migrations, "head")


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    return version
