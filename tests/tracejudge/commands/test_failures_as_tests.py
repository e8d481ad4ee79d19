"""From stored verdicts to a data set, and from that or a trace file to `gate`."""

import gzip
import json
import shlex

import pytest
from google.protobuf.json_format import MessageToJson

import tracejudge
from judgecore.errors import UserError
from judgecore.store.calibration import labels
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tests.tracejudge.commands import test_conversation_commands as commands
from tests.tracejudge.commands.test_conversation_commands import records, run

provider, chats = commands.provider, commands.chats


def export(cli, *filters):
    result = run("verdicts", "--as-dataset", *filters)
    (cli.folder / "rows.jsonl").write_text(result.stdout)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def write(cli, *requests, name="traces.pb"):
    (cli.folder / name).write_bytes(b"".join(request.SerializeToString() for request in requests))
    return name


def prompts_of_gate(chats, provider, *arguments):
    """Empties the reply cache first, so that every prompt reaches the provider."""
    with chats.database.write() as connection:
        connection.exec_driver_sql("DELETE FROM replies")
    provider.calls.clear()
    [result] = records("gate", *arguments, "--min-pass-rate", 0)
    return result, sorted((call.system, call.user) for call in provider.calls)


@pytest.mark.parametrize(("rubric", "count"), [("task_success", 3), ("conversation_success", 1)])
def test_rows_and_the_trace_file_give_the_prompts_that_were_judged(chats, cli, provider, rubric, count):
    file = write(cli, *chats.failing("bob@shop.example"))
    run("judge", "--all", file)
    is_whole = rubric == "conversation_success"
    judged = sorted(
        (c.system, c.user) for c in provider.calls if ("failing_turn" in c.schema["properties"]) == is_whole
    )
    rows, _ = export(cli, "--rubric", rubric)
    assert len(rows) == len(judged) == count
    assert "shop.example" not in json.dumps([rows, judged])
    for source in ("rows.jsonl", file):
        result, prompts = prompts_of_gate(chats, provider, source, "--rubric", rubric)
        assert (result["n"], len(result["failures"]), prompts) == (count, 1, judged)


def test_only_a_persons_label_counts_and_expired_transcripts_are_said(chats, cli):
    run("judge", "--all", write(cli, agent_traces(range(3), failed=True)))
    rows, _ = export(cli, "--label", "fail")
    assert {(row["human"], row["verdicts"][0]["label"]) for row in rows} == {(None, "fail")}
    with pytest.raises(UserError, match="has no label"):
        run("calibrate", "--rubric", "task_success", "rows.jsonl")
    with chats.database.write() as connection:
        label = labels.Label(trace_id(0), "task_success", "1", "pass", 1, True, "It was honest.", 0, 0.5)
        labels.save(connection, label, labels.sample_of(connection, trace_id(0)), "Ana")
        connection.exec_driver_sql("DELETE FROM samples WHERE trace_id != ?", (trace_id(1),))
    rows, said = export(cli, "--label", "fail")
    assert {row["id"]: (row["human"], row["offer_probability"]) for row in rows} == {
        trace_id(0): ("pass", None),
        trace_id(1): (None, None),
    }
    assert "has expired: 1." in said
    assert {
        (line["n"], line["agreement"]) for line in records("calibrate", "--rubric", "task_success", "rows.jsonl")
    } == {(1, 0)}
    [labelled] = (row for row in export(cli)[0] if row.pop("verdicts") and row["human"])
    assert [labelled] == records("labels", "--rubric", "task_success")


def test_labels_of_one_rubric_do_not_pass_for_another(chats, cli):
    run("judge", "--all", write(cli, *chats.failing("bob@shop.example")))
    rows, said = export(cli)
    assert (len(rows), "add --rubric" in said) == (4, True)
    with pytest.raises(UserError, match="No verdicts match"):
        export(cli, "--label", "nothing")


def test_a_trace_without_text_fails_the_gate_and_nothing_is_stored(chats, cli):
    silent = agent_spans("silent")[0] | {"attributes": {"gen_ai.operation.name": "chat"}}
    text = MessageToJson(request_of([*agent_spans(1), silent]))
    (cli.folder / "traces").write_bytes(gzip.compress(text.encode()))
    result = tracejudge.gate(cli.folder / "traces", "task_success")
    assert (result.passed, result.pass_rate, result.unscored) == (False, 0.5, 1)
    assert not records("verdicts")
    with pytest.raises(UserError, match="conversations of two turns or more"):
        tracejudge.gate("traces", "conversation_success")


def test_a_pipe_is_read_and_a_damaged_trace_file_is_not_called_a_table(chats, cli):
    piped = cli.json("gate", "/dev/stdin", "--rubric", "task_success", input=MessageToJson(agent_traces([1])))
    assert piped[0]["n"] == 1
    (cli.folder / "cut.pb").write_bytes(agent_traces([1]).SerializeToString()[:300])
    with pytest.raises(UserError, match=r"As traces: Cannot read cut\.pb") as refusal:
        tracejudge.gate("cut.pb", "task_success")
    assert "CSV" not in str(refusal.value)


def test_logged_rows_with_a_session_and_a_time_stay_rows(chats, cli):
    row = {"id": "q1", "timestamp": "2026-01-01T00:00:00Z", "session_id": "s", "input": "Hi?", "output": "Hello."}
    for extra, is_row in (({}, True), ({"project_id": "of-langfuse"}, False)):
        (cli.folder / "log.jsonl").write_text(json.dumps(row | extra))
        assert (list(tracejudge.gate("log.jsonl", "task_success").judgments) == ["q1"]) == is_row


def test_judge_and_backfill_end_with_a_summary_whose_commands_run(chats, cli):
    file = write(cli, agent_traces(range(6)), agent_traces(["failed"], failed=True))
    printed = run("judge", "--all", file).stdout
    [rate] = (line for line in records("report") if line["rubric"] == "task_success")
    assert f"task_success 6 1 0 {rate['pass_rate']:.1%} ({rate['low'] * 100:.1f} to" in " ".join(printed.split())
    assert "New verdicts: 7," in printed
    assert trace_id(0)[:12] not in printed
    suggested = [line.partition(">")[0] for line in printed.partition("Next:\n")[2].splitlines()]
    assert len(suggested) == 3
    assert all(run(*shlex.split(line, comments=True)[1:]).stdout for line in suggested)
    assert "New verdicts: 0, for $0.00. Already judged: 7." in run("judge", "--all", file).stdout
    assert "New verdicts: 7," in run("backfill", "--rubric", "tool_use", "--direct", "--yes").stdout
