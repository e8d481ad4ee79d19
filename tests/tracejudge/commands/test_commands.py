import json
import subprocess
import sys
import time
import tomllib

import pytest
from typer.testing import CliRunner

from judgecore.settings import Settings
from judgecore.store.queues import workers
from rubrics.config import Config
from tests.support.cli import Cli
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT, free_port
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tracejudge.cli import app
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.output.terminal import dollars
from tracejudge.queries.status import pipeline_status

HOSTILE = "\x1b]0;title\x07[bold red]It failed.[/] \x1b[2J"
VERDICT_KEYS = {
    *("trace_id", "span_id", "rubric", "rubric_version", "status", "label", "score", "reasoning", "confidence"),
    *("tier", "model", "escalation", "stratum", "sampling_probability", "cost_usd", "error"),
}


def respond(call):
    if "failed_tool_result" not in call.user:
        return reply()
    return reply("pass", 0.4) if call.model == "cheap-judge" else reply("fail", 0.9, HOSTILE)


def write_traces(cli, name="traces.pb"):
    silent = agent_spans("silent")[0] | {"attributes": {"gen_ai.operation.name": "chat"}}
    requests = [agent_traces(range(40)), agent_traces(["failed"], failed=True), request_of([silent])]
    (cli.folder / name).write_bytes(b"".join(request.SerializeToString() for request in requests))
    return name


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("judged"))
    with SimulatedProvider(respond) as provider, OtlpSink() as sink:
        Deployment(
            cli, judges=judges(provider, bottom_share=0, audit_share=0), export=[sink.export()]
        ).skip_first_traces()
        yield cli, cli.json("judge", write_traces(cli)), sink


def test_judge_samples_stores_and_exports(judged):
    cli, printed, sink = judged
    assert 2 <= len(printed) <= 10
    assert all(verdict.keys() >= VERDICT_KEYS for verdict in printed)
    assert sorted(span.trace_id for span in sink.spans) == sorted(verdict["trace_id"] for verdict in printed)
    assert sorted(cli.json("verdicts"), key=str) == sorted(printed, key=str)
    [escalated] = cli.json("verdicts", "--label", "fail", "--segment", "service=shop", "--since", "1h")
    assert (escalated["tier"], escalated["model"], escalated["escalation"]) == (
        "strong",
        "strong-judge",
        "low_confidence",
    )
    assert [judgment["label"] for judgment in escalated["judgments"]] == ["pass", "fail"]
    assert escalated["cost_usd"] == pytest.approx(sum(judgment["cost_usd"] for judgment in escalated["judgments"]))


def test_explain_gives_each_fate(judged):
    cli, printed, _ = judged
    passed_over = min({trace_id(key) for key in range(40)} - {verdict["trace_id"] for verdict in printed})
    expected = {
        trace_id("failed")[:12].upper(): ("judged", "after escalation for low_confidence"),
        passed_over: ("not_sampled", "`sampling.successes`"),
        trace_id("silent"): ("nothing_to_judge", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        trace_id("never sent"): ("unknown", "No span"),
    }
    for key, (fate, words) in expected.items():
        [explained] = cli.json("explain", key)
        assert explained["fate"] == fate
        assert words in explained["detail"]


def test_status_and_doctor_name_the_switch_for_content_capture(judged):
    cli, _, _ = judged
    assert "CAPTURE_MESSAGE_CONTENT" in cli.run("status").stdout
    findings = {finding["check"]: finding for finding in cli.json("doctor")}
    assert findings.keys() >= {"config", "database", "broker", "judges.cheap", "judges.strong", "export.otlp"}
    assert "CAPTURE_MESSAGE_CONTENT" in findings["traffic"]["detail"]


def test_trace_text_cannot_drive_the_terminal(judged):
    cli, _, _ = judged
    for output in (cli.run("verdicts").stdout, cli.run("explain", trace_id("failed")).stdout):
        assert "[bold red]It failed.[/]" in output
        assert "\x1b" not in output


def test_judging_again_pays_only_for_what_is_new_and_all_resets_the_weights(cli):
    with SimulatedProvider(respond) as provider:
        cli.configure(judges=judges(provider, bottom_share=0, audit_share=0))
        sampled = cli.json("judge", write_traces(cli))
        everything = cli.json("judge", "traces.pb", "--all")
    assert len(sampled) < len(everything) == 41
    assert {verdict["sampling_probability"] for verdict in everything} == {1}
    assert len(provider.calls) == 42
    [status] = cli.json("status")
    assert (status["traces_received"], status["traces_sampled"], status["pending"]) == (42, 41, 0)


def test_judge_keeps_its_verdicts_when_the_sink_is_down(cli):
    with SimulatedProvider(respond) as provider, OtlpSink() as sink:
        sink.status = 503
        cli.configure(judges=judges(provider), export=[sink.export()])
        assert "kept for the next" in cli.run("judge", write_traces(cli), status=1).stderr
        sink.status = 200
        assert len(cli.json("judge", "traces.pb")) == len(sink.spans) > 0


def test_inspect_shows_the_reading_and_stores_nothing(cli):
    traces = {trace["trace_id"]: trace for trace in cli.json("inspect", write_traces(cli), "traces.pb")}
    failed = traces[trace_id("failed")]
    assert (failed["spans"], failed["input"], failed["output"]) == (3, "Where is order failed?", "It ships today.")
    assert (failed["judgeable"], failed["tool_failed"], failed["stratum"]) == (True, True, "failed_tools")
    assert [(call["name"], call["failed"]) for call in failed["tool_calls"]] == [("find_order", True)]
    assert not traces[trace_id("silent")]["judgeable"]
    assert "FAILED tool find_order" in cli.run("inspect", "traces.pb").stdout
    assert [file.name for file in cli.folder.iterdir()] == ["traces.pb"]


def test_doctor_names_what_is_broken_and_no_secret(cli):
    closed = f"127.0.0.1:{free_port()}"
    Deployment(
        cli,
        database=f"postgresql://user:hunter2@{closed}/db",
        broker=f"redis://:hunter2@{closed}/0",
        judges={"cheap": [{"provider": "openai", "model": "m", "base_url": f"http://{closed}", "api_key": "hunter2"}]},
        export=[{"type": "otlp", "endpoint": f"http://{closed}/hunter2", "headers": {"key": "hunter2"}}],
        alerts=[{"type": "webhook", "url": f"http://{closed}/hunter2"}],
    )
    result = cli.run("doctor", "--json", status=1)
    failed = {finding["check"] for finding in map(json.loads, result.stdout.splitlines()) if not finding["ok"]}
    assert failed >= {"database", "broker", "judges.cheap", "export.otlp"}
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.json"], "absent.json"),
        (["inspect", "notes.txt"], "notes.txt"),
        (["judge", "notes.txt"], "No judge is set up"),
        (["explain", "zz"], "not a trace id"),
        (["verdicts", "--since", "01/02/2027"], "is not a time"),
        (["verdicts", "--limit", "9" * 20], "--limit"),
        (["status", "--config", "notes.txt"], "expected lines of the form"),
        (["status", "--config", "other.yaml"], "file is not a database"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(cli, arguments, message):
    (cli.folder / "notes.txt").write_text("These are some notes, and no trace at all.")
    (cli.folder / "other.yaml").write_text("database: sqlite:///notes.txt")
    result = cli.run(*arguments, status=2)
    assert message in result.stderr
    assert not result.stdout


def test_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tracejudge {version}\n"


def test_help_cuts_no_summary_short():
    summaries = CliRunner().invoke(app, ["--help"], terminal_width=78).stdout.partition("Commands:")[2]
    assert "doctor" in summaries
    assert "..." not in summaries


@pytest.mark.parametrize(
    ("amount", "shown"),
    [(0, "$0.00"), (-1e-17, "$0.00"), (4.24e-5, "$0.000042"), (0.0569, "$0.057"), (0.05, "$0.05"), (1234, "$1,234.00")],
)
def test_an_amount_under_a_cent_is_not_shown_as_nothing(amount, shown):
    assert dollars(amount) == shown


def test_report_shows_spend_under_a_cent(judged):
    cli, _, _ = judged
    assert 0 < float(cli.run("report").stdout.partition("Spend: $")[2].split()[0]) < 0.01


def test_status_names_the_database_when_it_may_be_the_wrong_one(cli):
    assert f"Nothing has arrived in {cli.folder}/tracejudge.db" in cli.run("status").stdout


def test_a_missing_key_is_the_running_workers_and_not_this_shells(database):
    now = time.time()
    keyless = Config.of(Settings())
    keyed = Config.of(Settings(judges={"cheap": [{"provider": "openai", "model": "m", "api_key": "key"}]}))
    assert "No judge is set up" in pipeline_status(database, keyless, now).missing_judge
    with database.write() as connection:
        workers.announce(connection, "without a key", 0, now + 10)
    assert "started without a judge" in pipeline_status(database, keyed, now).missing_judge
    with database.write() as connection:
        workers.announce(connection, "with a key", 8, now + 10)
    assert pipeline_status(database, keyless, now).missing_judge is None


def test_python_m_runs_beside_a_users_own_worker_module(cli):
    (cli.folder / "worker.py").write_text("raise SystemExit(9)")
    subprocess.run([sys.executable, "-m", "tracejudge", "status"], cwd=cli.folder, check=True, capture_output=True)


def test_help_loads_no_heavy_library():
    script = "import sys, tracejudge.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "sqlalchemy", "numpy", "aiohttp", "celery", "rich"}.intersection(loaded)


def test_demo_shows_verdicts_an_escalation_and_an_alert_and_touches_nothing(cli):
    cli.configure(export=[{"type": "otlp", "endpoint": f"http://127.0.0.1:{free_port()}"}])
    result = cli.run("demo")
    for words in ("SIMULATED", "simulated-cheap-judge", "escalated for low_confidence", "task_success", "refunds"):
        assert words in result.stdout
    for words in ("Claims a refund that it never issued", "Verdict: fail in turn 3", "with a thumbs-down"):
        assert words in result.stdout
    assert "task_success fell" in result.stdout.partition("Drift alert")[2]
    assert "version 1.5 passes" in result.stdout.partition("Canary alert")[2]
    assert len(result.stdout.splitlines()) < 60
    assert not result.stderr
    assert [file.name for file in cli.folder.iterdir()] == ["tracejudge.yaml"]


def test_a_live_demo_uses_the_configured_judges_on_few_traces(cli):
    with SimulatedProvider(respond) as provider:
        cli.configure(judges=judges(provider))
        output = cli.run("demo", "--live").stdout
    assert "SIMULATED" not in output
    assert "cheap-judge" in output
    assert 20 < len(provider.calls) < 150


def test_erase_refuses_the_start_of_an_id_and_says_when_nothing_matched(judged):
    cli, _, _ = judged
    whole = trace_id("failed")
    assert whole in cli.run("erase", whole[:12], status=2).stderr
    assert "Erased nothing" in cli.run("erase", trace_id("never sent")).stdout
    assert cli.json("verdicts", "--trace", whole)


def test_an_empty_listing_says_that_filters_caused_it(judged):
    cli, _, _ = judged
    assert "match these filters" in cli.run("verdicts", "--rubric", "safety").stderr
