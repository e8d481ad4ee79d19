import io
import json
import re
import time

import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.trace import JudgedSpan, Sample, Trace, Transcript
from rubrics.config import Config
from tests.rubrics.written import PASS_FAIL, rubric_from
from tests.support.batch_provider import BatchProvider
from tests.support.otlp_sink import OtlpSink
from tests.support.traces import ROOT, trace_id
from tracejudge.commands.runs.backfill_run import BackfillOptions, run_backfill
from tracejudge.demo.simulated_provider import Answer

NOW = time.time()
PRICE = {"input": 100, "output": 100}
NO_ESCALATION = {"bottom_share": 0, "audit_share": 0}
DIRECT = BackfillOptions("mine", batch=False, agreed=True)


def backfill(settings, options, as_json):
    return run_backfill(Config.of(settings), options, as_json)


def sample(number, flaw=None):
    transcript = Transcript(f"Where is order {number}?", "It ships today.")
    trace = Trace(trace_id(number), 1, JudgedSpan(ROOT, 1, 2), transcript, flaw)
    segments = {"service": "desk" if number % 2 else "shop"}
    return Sample(trace, NOW - 86400 * number, "successes", 1 / (number + 1), segments)


def store(database, new):
    with database.write() as connection:
        samples.add(connection, new, NOW)


def stored_verdicts(database):
    with database.read() as connection:
        return list(verdicts.find(connection, verdicts.Filter()))


@pytest.fixture
def provider():
    reply = Answer({"justification": "Polite.", "verdict": "pass", "confidence": 0.9}, output_tokens=300)
    with BatchProvider(lambda call: reply, at_once=True) as server:
        yield server


@pytest.fixture
def sections(tmp_path, provider):
    rubric_from(tmp_path, PASS_FAIL)
    judges = {"cheap": [provider.judge("openai", "small", price=PRICE)], "escalate": NO_ESCALATION}
    return {"rubrics": [str(tmp_path / "mine.yaml")], "judges": judges}


@pytest.fixture
def shop(tmp_path, sections):
    """A SQLite database of four samples. Returns a function that makes its settings, and the database."""
    sections["database"] = f"sqlite:///{tmp_path}/tracejudge.db"
    database = Database.open(Settings(**sections))
    store(database, [sample(number) for number in range(4)])
    yield lambda **more: Settings(**sections | more), database
    database.close()


def test_history_is_judged_once_a_version_with_its_original_weights(
    tmp_path, database, database_url, sections, provider
):
    settings = Settings(database=database_url, **sections)
    store(database, [sample(number) for number in range(4)])
    assert backfill(settings, DIRECT, as_json=True)
    assert backfill(settings, DIRECT, as_json=True)
    assert len(provider.calls) == 4
    edited = rubric_from(tmp_path, PASS_FAIL | {"guidance": "Be strict."})
    assert backfill(settings, DIRECT, as_json=True)
    found = stored_verdicts(database)
    assert len(found) == len(provider.calls) == 8
    assert [(each.sampling_probability, each.traced_at) for each in found if each.rubric_version == edited.version] == [
        (1 / (number + 1), NOW - 86400 * number) for number in range(4)
    ]


def test_only_traces_in_the_period_that_the_rubric_applies_to_are_counted_and_judged(tmp_path, shop, provider, capfd):
    settings, database = shop
    store(database, [sample(5, flaw="truncated: cut short"), sample(7)])
    rubric_from(tmp_path, PASS_FAIL | {"applies_to": {"service": "desk"}})
    assert backfill(settings(), DIRECT._replace(since=NOW - 6 * 86400, until=NOW - 1.5 * 86400), as_json=True)
    out, err = capfd.readouterr()
    assert "2 stored traces lack a verdict" in err and "not apply to 1 " in err
    statuses = {record["trace_id"]: record["status"] for record in map(json.loads, out.splitlines())}
    assert statuses == {trace_id(3): "scored", trace_id(5): "unscored"}
    assert len(provider.calls) == 1


def test_the_cost_shown_is_near_the_cost_paid(shop, capfd):
    settings, database = shop
    backfill(settings(), DIRECT, as_json=True)
    shown = float(re.search(r"about \$([\d.]+\d)", capfd.readouterr().err)[1])
    assert shown == pytest.approx(sum(each.cost_usd for each in stored_verdicts(database)), rel=0.3)


def test_the_cost_shown_includes_escalation_for_low_confidence(shop, sections, provider, capfd):
    settings, _ = shop
    both_tiers = settings(judges=sections["judges"] | {"strong": [provider.judge("openai", "large", price=PRICE)]})
    backfill(both_tiers, DIRECT, as_json=True)
    assert "with 5% escalated" in capfd.readouterr().err


def test_a_cost_that_is_not_known_is_not_shown_as_zero(shop, provider, capfd):
    settings, _ = shop
    backfill(settings(judges={"cheap": [provider.judge("openai", "home-made")]}), DIRECT, as_json=True)
    err = capfd.readouterr().err
    assert "cost of home-made is not known" in err and "$" not in err


def test_nothing_is_spent_without_a_yes(shop, provider, monkeypatch):
    settings, database = shop
    asking = DIRECT._replace(agreed=False)
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    backfill(settings(), asking, as_json=True)
    with pytest.raises(UserError, match="--yes"):
        backfill(settings(), asking, as_json=True)
    assert not provider.calls and not stored_verdicts(database)


def test_verdicts_are_exported_only_on_request(shop):
    settings, _ = shop
    with OtlpSink() as sink:
        exporting = settings(export=[sink.export()])
        backfill(exporting, DIRECT._replace(since=NOW - 1), as_json=True)
        backfill(exporting, DIRECT._replace(export=True), as_json=True)
        assert len(sink.spans) == 3


def test_a_draft_cannot_take_the_work_of_the_rubric_in_use(tmp_path, shop):
    settings, _ = shop
    rubric_from(tmp_path, PASS_FAIL | {"name": "mine", "guidance": "Be strict."}, "draft")
    with pytest.raises(UserError, match="Another rubric called mine"):
        backfill(settings(), DIRECT._replace(rubric=str(tmp_path / "draft.yaml")), as_json=True)


def test_a_trace_that_was_set_aside_under_an_earlier_version_is_judged(shop):
    settings, database = shop
    with database.write() as connection:
        jobs.add(connection, [trace_id(0)], ["mine"], NOW)
        [job] = jobs.of_traces(connection, [trace_id(0)])
        jobs.save(connection, [job._replace(state="set_aside", due_at=None)], "state", "due_at")
    assert backfill(settings(), DIRECT, as_json=True)
    assert len(stored_verdicts(database)) == 4


def test_a_code_check_needs_no_judge(tmp_path, shop):
    settings, database = shop
    rubric_from(tmp_path, {"check": {"regex": "today"}})
    assert backfill(settings(judges={}), BackfillOptions("mine", agreed=True), as_json=True)
    assert [(each.final.tier, each.final.label) for each in stored_verdicts(database)] == [("code", "pass")] * 4


def test_the_command_asks_and_then_uses_the_batch_api(cli, shop, sections, provider):
    cli.configure(**sections)
    records = cli.json("backfill", "--rubric", "mine", input="y\n")
    assert [record["label"] for record in records] == ["pass"] * 4
    assert sum(len(batch.requests) for batch in provider.batches.values()) == len(provider.calls) == 4
