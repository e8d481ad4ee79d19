import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from judgecore.masking.placeholders import placeholder
from judgecore.prompt import Prompt
from judgecore.settings import Settings
from judgecore.store import erasure, keys, state
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.ingest.counts import demand
from judgecore.store.providers import batches
from judgecore.store.schema import all_tables
from judgecore.store.verdicts.sums import rollups
from rubrics.config import Config
from tests.support.cli import Cli
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.retention import erase_traces, expire_old

DAY = 86400


def judged(database):
    """Mia's two traces and Lee's one are judged, with verdicts still to export. Kim's is not judged yet."""
    with SimulatedProvider(lambda call: reply(justification=f"It is about {call.user.split('about ')[1][:9]}")) as api:
        pipeline = Pipeline(database, judges=judges(api), export=[{"type": "otlp", "endpoint": "http://127.0.0.1:9"}])
        for key, user in enumerate(["mia", "mia", "lee", "kim"]):
            attributes = {"user.id": f"{user}@example.com"}
            pipeline.decide(
                agent_traces([key], failed=True, request=f"Ask {key} about {user}secret", attributes=attributes)
            )
        pipeline.judge([trace_id(key) for key in range(3)])
    return pipeline


def everything_in(database):
    with database.read() as connection:
        return repr([connection.execute(table.select()).all() for table in all_tables()])


def files_in(folder):
    """Read by another process, since closing a file here would drop this one's SQLite locks on it."""
    return subprocess.run(["cat", *folder.glob("*.db*")], capture_output=True, check=True).stdout


def test_transcripts_expire_while_scores_and_unjudged_work_stay(database):
    pipeline = judged(database)
    pipeline.decide(request_of([agent_spans("web")[0] | {"attributes": {}}]))
    expire_old(database, Config.of(pipeline.settings), time.time() + 29 * DAY)
    assert pipeline.sample(trace_id(0)) is not None
    assert (pipeline.decision(trace_id(0)).sampled, pipeline.decision(trace_id("web"))) == (True, None)
    expire_old(database, Config.of(pipeline.settings), time.time() + 31 * DAY)
    assert [pipeline.sample(trace_id(key)) is not None for key in range(4)] == [False, False, False, True]
    assert len(pipeline.verdicts()) == 3


def test_verdicts_expire_and_leave_their_rates_and_what_people_labelled(database):
    pipeline = judged(database)
    pipeline.wait(60)
    with database.write() as connection:
        label = labels.Label(trace_id(2), "task_success", "", "pass", 1, True, "", time.time())
        labels.save(connection, label, pipeline.sample(trace_id(2)))
    expire_old(database, Config.of(pipeline.settings), time.time() + 399 * DAY)
    assert len(pipeline.verdicts()) == 3
    expire_old(database, Config.of(pipeline.settings), time.time() + 401 * DAY)
    assert [verdict.trace_id for verdict in pipeline.verdicts()] == [trace_id(2)]
    assert [trace_id(key) in everything_in(database) for key in range(4)] == [False, False, True, True]
    assert pipeline.read(rollups.extents)["task_success"][0].verdicts == 3


def test_the_jobs_of_a_rubric_that_is_gone_hold_neither_budget_nor_transcripts(database):
    pipeline = judged(database)
    settings = pipeline.settings.changed(rubrics=("safety",))
    expire_old(database, Config.of(settings), time.time() + DAY)
    assert (sum(pipeline.read(demand.backlog)), pipeline.jobs()) == (0, 1)
    expire_old(database, Config.of(settings), time.time() + 31 * DAY)
    assert (pipeline.sample(trace_id(3)), pipeline.jobs()) == (None, 0)


def test_erasing_a_user_leaves_none_of_their_text_even_after_expiry(database):
    pipeline = judged(database)
    expire_old(database, Config.of(pipeline.settings), time.time() + 31 * DAY)
    assert "miasecret" in everything_in(database)
    assert erase_traces(database, pipeline.settings, [], "Mia@example.com") == (sorted(map(trace_id, [0, 1])), False)
    assert "miasecret" not in everything_in(database)
    assert [verdict.trace_id for verdict in pipeline.verdicts()] == [trace_id(2)]


def test_an_erased_trace_is_gone_from_the_files_and_does_not_come_back(tmp_path):
    pipeline = judged(Database.scratch(tmp_path))
    assert erase_traces(pipeline.database, pipeline.settings, [trace_id(2), trace_id(9)], None) == (
        [trace_id(2)],
        False,
    )
    stored = files_in(tmp_path)
    assert b"leesecret" not in stored
    assert b"miasecret" in stored
    pipeline.decide(agent_traces([2], failed=True))
    assert pipeline.sample(trace_id(2)) is None


def test_a_typo_in_a_rubric_does_not_stop_expiry(database, tmp_path):
    pipeline = judged(database)
    (tmp_path / "mine.yaml").write_text("{question: Is it right, pass: It is., fail: It is not.}")
    config = Config.of(pipeline.settings.changed(rubrics=(*pipeline.settings.rubrics, tmp_path / "mine.yaml")))
    (tmp_path / "mine.yaml").write_text("questoin: Is it right?")
    expire_old(database, config, time.time() + 31 * DAY)
    assert [pipeline.sample(trace_id(key)) is not None for key in range(4)] == [False, False, False, True]


def test_a_failing_step_is_reported_and_the_later_ones_still_run(database, monkeypatch):
    pipeline = judged(database)
    monkeypatch.setattr(erasure, "expire_transcripts", lambda *_: 1 / 0)
    pipeline.decide(request_of([agent_spans("web")[0] | {"attributes": {}}]))
    assert pipeline.decision(trace_id("web"))
    with pytest.raises(ZeroDivisionError):
        expire_old(database, Config.of(pipeline.settings), time.time() + 8 * DAY)
    assert pipeline.decision(trace_id("web")) is None


def test_expired_text_leaves_the_files_and_the_search_index(tmp_path):
    pipeline = judged(Database.scratch(tmp_path))
    pipeline.wait(60)
    assert b"leesecret" in files_in(tmp_path)
    for days in (401, 402.1):
        expire_old(pipeline.database, Config.of(pipeline.settings), time.time() + days * DAY)
    assert b"eesecret" not in files_in(tmp_path)


def test_erase_says_when_a_reader_holds_the_text_and_expiry_finishes_it(tmp_path):
    pipeline, cli = judged(Database.scratch(tmp_path)), Cli(tmp_path)
    cli.configure(database=f"sqlite:///{pipeline.database.file}")
    with closing(sqlite3.connect(pipeline.database.file, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM samples").fetchall()
        result = cli.run("erase", trace_id(2))
        assert "Erased" not in result.stdout
        assert "not yet overwritten" in result.stderr
        assert b"leesecret" in files_in(tmp_path)
        reader.execute("COMMIT")
        expire_old(pipeline.database, Config.of(pipeline.settings), time.time())
        assert b"eesecret" not in files_in(tmp_path)


@pytest.mark.parametrize(
    ("user", "kind", "privacy"),
    [
        ("4111111111111111", "card", {}),
        ("git@example.com", "email", {}),
        ("mia@example.com", "email", {"allow": ["*@example.com"]}),
        ("mia@example.com", "email", {"mask": False}),
    ],
)
def test_a_user_is_found_as_the_first_release_stored_them(database, user, kind, privacy):
    settings = Settings(privacy=privacy)
    keys.masker(database, settings)
    with database.write() as connection:
        stored = placeholder(kind, user, bytes.fromhex(state.get(connection, "masking_key")))
        row = {"trace_id": trace_id(0), "user_id": stored.replace(" ending 1111", "")}
        connection.execute(samples.trace_users.insert(), row)
    assert erase_traces(database, settings, [], user).trace_ids == [trace_id(0)]


def test_a_prompt_that_waits_for_a_batch_expires_with_its_transcript(database):
    pipeline, now = judged(database), time.time()
    settings = pipeline.settings.changed(privacy=pipeline.settings.privacy.changed(transcript_days=1))
    with database.write() as connection:
        prompt = Prompt("rubric", "transcript", {})
        queued = [
            batches.QueuedPrompt(str(key), trace_id(key), "judge", "cheap", prompt, now, 0, now) for key in (0, 3)
        ]
        batches.queue(connection, queued)
    expire_old(database, Config.of(settings), now + 2 * DAY)
    assert list(pipeline.read(batches.queued, ["0", "3"])) == ["3"]
