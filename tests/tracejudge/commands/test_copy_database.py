import json
import math
import sqlite3
import time
from collections import Counter
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from judgecore.errors import UserError
from judgecore.feedback import Feedback
from judgecore.settings import Settings
from judgecore.store import erasure
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.schema import all_tables
from judgecore.store.to_postgresql import copy_to_postgresql
from tests.judgecore.store.test_browse import found
from tests.support.failure_history import name_modes, sort_into
from tests.support.judged_chats import JudgedChats, judge_chats
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import free_port, wait_for
from tests.support.service import Deployment
from tests.support.traces import agent_traces, trace_id
from tests.upgrade.test_released_database import PRINTED, covers, released_url  # noqa: F401
from tracejudge.cli import app
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.alerts.alerting import raise_alert


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tracejudge.db"


@pytest.fixture
def database_url(file):
    return f"sqlite:///{file}"


@pytest.fixture
def target(postgres):
    return postgres.new_database()


def opened(url):
    return closing(Database.open(Settings(database=url)))


def copy(file, url):
    return copy_to_postgresql(file, Settings(database=url).database.get_secret_value(), lambda *_: None)


def tables_in(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()


def contents(database):
    with database.read() as connection:
        queries = {table.name: select(*(each for each in table.c if each.name != "terms")) for table in all_tables()}
        return {name: sorted(map(repr, connection.execute(query))) for name, query in queries.items()}


def printed(cli, *commands):
    """Runs in this process, since starting one for each command would take many seconds."""
    options = ["--json", "--config", str(cli.folder / "tracejudge.yaml")]
    results = {line: CliRunner().invoke(app, [*line.split(), *options], catch_exceptions=False) for line in commands}
    return {line: [json.loads(each) for each in result.stdout.splitlines()] for line, result in results.items()}


def test_the_copy_answers_the_same_and_serve_carries_on(database, file, target, cli, monkeypatch):
    with SimulatedProvider(judge_chats) as provider, OtlpSink() as backend:
        chats = JudgedChats(database, provider)
        chats.settings = Settings(**chats.sections, export=[backend.export()])
        chats.restart()
        chats.finish(*chats.failing("first"), *chats.failing("second"))
        judged = chats.verdicts()
        turn = next(each for each in judged if each.rubric == "task_success")
        chats.give(Feedback(turn.trace_id, "", "down", "No\0 good"))
        [mode] = name_modes(database, "Ignores a failed tool", at=chats.now)
        sort_into(database, [(turn, mode)])
        with database.write() as connection:
            label = labels.Label(turn.trace_id, turn.rubric, turn.rubric_version, "fail", 0, False, "\\N\t환불\n", 1)
            labels.save(connection, label, labels.sample_of(connection, turn.trace_id), "Ana")
            raise_alert(connection, chats.settings, "disk", "The disk is full", "Free some space.", chats.now)
        chats.decide(agent_traces(["waiting"], failed=True, at=chats.now))
        chats.receive(agent_traces(["undecided"], failed=True, at=chats.now))

        commands = ["verdicts", "report", "failures", "alerts list", "labels --rubric task_success"]
        commands.append(f"explain {turn.trace_id}")
        searches = [{"text": "answer asked"}, {"text": "question"}, {"label": "fail"}]
        now = time.time()

        def answers(url):
            cli.configure(**chats.sections, database=url)
            with monkeypatch.context() as patch, opened(url) as each:
                patch.setattr(time, "time", lambda: now)
                rows = contents(each)
                return printed(cli, *commands), [found(each, **search) for search in searches], rows

        # The commands are given a twin of the file, because they leave it open in this process.
        database.close()
        twin = file.with_name("twin.db")
        twin.write_bytes(file.read_bytes())
        before = answers(f"sqlite:///{twin}")
        assert [line for line, records in before[0].items() if not records] == []
        assert all(before[1])
        cli.configure(database=target)
        counts = {each["table"]: each["rows"] for each in cli.json("copy-database", file)}
        assert counts == {name: len(rows) for name, rows in before[2].items()}
        assert all(counts[name] for name in ("conversations", "feedback", "jobs", "fragments", "outbox", "state"))
        after = answers(target)
        # Verdicts on traces of the same moment are listed in no set order.
        for output, _, _ in before, after:
            output["verdicts"].sort(key=json.dumps)
        for line in commands:
            assert after[0][line] == before[0][line], line
        assert after[1:] == before[1:]

        calls = len(provider.calls)
        deployment = Deployment(cli, **chats.sections, database=target, export=[backend.export()])
        with deployment.serve():
            deployment.post(agent_traces(["new"], failed=True)).raise_for_status()
            wait_for(lambda: len(backend.spans) >= len(judged) + 3, "the verdicts")
        unfinished = [trace_id(key) for key in ("waiting", "undecided", "new")]
        assert Counter(span.trace_id for span in backend.spans) == Counter(
            [each.trace_id for each in judged] + unfinished
        )
        assert len([call for call in provider.calls[calls:] if "verdict" in call.schema["properties"]]) == 3


def test_a_released_database_is_copied_and_left_as_it_was(released_url, file, target, cli):  # noqa: F811
    stored = file.read_bytes()
    copy(file, target)
    assert file.read_bytes() == stored
    cli.configure(database=target, rubrics=["task_success"])
    assert covers(printed(cli, "verdicts")["verdicts"], PRINTED["verdicts"])
    with opened(target) as database:
        [failed] = found(database, text="ships invents")
        with database.write() as connection:
            erasure.expire_transcripts(connection, math.inf, 100)
        assert (found(database, text="ships"), found(database, text="invents")) == ([], [failed])


def test_nul_is_replaced_and_deleted_ids_are_not_used_again(database, file, target):
    [deleted] = name_modes(database, "Deleted")
    with database.write() as connection:
        connection.exec_driver_sql("DELETE FROM failure_modes")
        connection.exec_driver_sql("INSERT INTO state VALUES (?, '1')", ("a\0b",))
    database.close()
    # Tables that a command has created, and that are still empty, do not stand in the way.
    with opened(target) as copied:
        copy(file, target)
        assert contents(copied)["state"] == [repr(("a\ufffdb", 1))]
        assert name_modes(copied, "New") == [deleted + 1]
    with pytest.raises(UserError, match="is not empty"):
        copy(file, target)


def test_a_row_that_is_refused_leaves_nothing_behind_and_is_not_quoted(database, file, target):
    with database.write() as connection:
        connection.exec_driver_sql("INSERT INTO workers VALUES ('private', 0, ?, NULL)", (2**40,))
    database.close()
    with pytest.raises(UserError, match=r"Nothing was copied.*out of range") as refusal:
        copy(file, target)
    assert "private" not in str(refusal.value)
    assert tables_in(target) == []


def test_a_source_in_use_and_a_target_with_other_tables_are_refused(file, target, cli):
    with Deployment(cli).serve("console"), pytest.raises(UserError, match="Stop every `serve`"):
        copy(file, target)
    with psycopg.connect(target) as connection:
        connection.execute("CREATE TABLE orders (id int)")
    with pytest.raises(UserError, match="its table orders"):
        copy(file, target)
    assert tables_in(target) == [("orders",)]


def test_mistakes_are_named_without_the_password(database, database_url, file, tmp_path):
    database.close()
    (tmp_path / "notes.txt").write_text("These are notes.")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (id int)")
    unreachable = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/name"
    for name, url, message in (
        ("missing.db", unreachable, "There is no file"),
        ("notes.txt", unreachable, "file is not a database"),
        ("other.db", unreachable, "not a database of tracejudge"),
        (file.name, database_url, "names an SQLite file"),
        (file.name, unreachable, "is unavailable"),
    ):
        with pytest.raises(UserError, match=message) as refusal:
            copy(tmp_path / name, url)
        assert "hunter2" not in str(refusal.value)


def test_the_target_may_follow_the_file(database, file, target):
    database.close()
    with pytest.raises(UserError, match="give the target as postgresql://"):
        CliRunner().invoke(app, ["copy-database", str(file), "other.db"], catch_exceptions=False)
    assert CliRunner().invoke(app, ["copy-database", str(file), target], catch_exceptions=False).exit_code == 0
    assert ("verdicts",) in tables_in(target)
