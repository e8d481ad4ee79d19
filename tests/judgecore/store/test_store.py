import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from judgecore.errors import DatabaseUnavailable, UserError
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.schema import HEAD, VERSION_TABLE, all_tables
from judgecore.store.sql import metadata
from tests.support.cli import TRACEJUDGE
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider


def test_a_named_value_is_replaced(database):
    with database.write() as connection:
        state.put(connection, "cursor", {"at": 1})
        state.put(connection, "cursor", {"at": 2, "text": "a\0b"})
    with database.read() as connection:
        assert state.get(connection, "cursor") == {"at": 2, "text": "a\0b"}
        assert state.get(connection, "other") is None


def test_the_migrations_give_the_declared_schema(database):
    all_tables()
    # The full-text index has no declaration to compare with.
    options = {
        "version_table": VERSION_TABLE,
        "include_name": lambda name, *_: not (name or "").startswith("verdict_terms"),
    }
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (HEAD, [])


def test_several_processes_may_start_on_an_empty_database_at_once(cli, database_url):
    cli.configure(database=database_url)
    started = [subprocess.Popen([TRACEJUDGE, "verdicts"], cwd=cli.folder, stderr=subprocess.PIPE) for _ in range(4)]
    outcomes = [(process.communicate()[1], process.returncode) for process in started]
    assert [status for _, status in outcomes] == [0] * 4, outcomes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (f"UPDATE {VERSION_TABLE} SET version_num = '9999'", "schema 9999, from a newer tracejudge"),
        (f"DROP TABLE {VERSION_TABLE}", "another program's tables"),
    ],
)
def test_a_database_that_is_not_ours_to_change_is_refused(database, database_url, change, message):
    with database.write() as connection:
        connection.execute(text(change))
    with pytest.raises(UserError, match=message):
        Database.open(Settings(database=database_url))


def test_a_backup_of_a_database_in_use_restores_verdicts_and_unfinished_work(database, database_url, tmp_path, request):
    with SimulatedProvider(lambda call: reply()) as provider:
        pipeline = Pipeline(database, judges=judges(provider))
        pipeline.decide(agent_traces([1, 2], failed=True))
        pipeline.judge([trace_id(1)])
        pipeline.receive(agent_traces([3], failed=True))
        if database.file:
            # What the sqlite3 shell's `.backup` calls.
            with closing(sqlite3.connect(database.file)) as live, closing(sqlite3.connect(tmp_path / "backup")) as copy:
                live.backup(copy)
            url = f"sqlite:///{shutil.copy(tmp_path / 'backup', tmp_path / 'restored.db')}"
        else:
            postgres, dump = request.getfixturevalue("postgres"), tmp_path / "backup.dump"
            url = postgres.new_database()
            subprocess.run([postgres.bin / "pg_dump", "--format", "custom", "--file", dump, database_url], check=True)
            subprocess.run([postgres.bin / "pg_restore", "--dbname", url, dump], check=True)

        restored = Pipeline(Database.open(Settings(database=url)), judges=judges(provider))
        assert restored.verdicts() == pipeline.verdicts() != []
        restored.wait(60)
        restored.judge([trace_id(2), trace_id(3)])
    assert len(restored.verdicts(status="scored")) == 3


def test_a_writer_waits_for_another_connection_and_gives_up_in_the_end(tmp_path, monkeypatch):
    first, second = Database.scratch(tmp_path), Database.scratch(tmp_path)
    with ThreadPoolExecutor(1) as thread:

        def write():
            with second.write() as connection:
                state.put(connection, "key", 1)

        with first.write():
            waiting = thread.submit(write)
            assert not wait([waiting], timeout=0.3).done
        waiting.result()
    monkeypatch.setattr("judgecore.store.database._WAIT_SECONDS", 0.1)
    with first.write(), pytest.raises(DatabaseUnavailable, match="locked"):
        write()
