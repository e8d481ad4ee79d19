import json
from dataclasses import asdict, replace

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from judgecore.settings.reading import ReadingSettings
from judgecore.trace import Skip
from sampler.otlp.records import Event, LogRecord
from sampler.reading import PartialPrescan, combine, prescan_part
from tests.sampler.reading.spans import (
    DEFAULTS,
    TRACE,
    OpenInference,
    Otel,
    assistant,
    calls,
    prescan,
    read,
    replay,
    returns,
    span,
    user,
)

FAILURES = [
    "Error: no such flight",
    "error",
    "  ERROR - disk full",
    "[Error] bad id",
    "**Error:** bad id",
    "Error fetching the webpage: 404",
    "Error code: 429",
    "API error (500)",
    "NOT FOUND: 'mercury'",
    "Failed to connect to the database",
    "requests.exceptions.HTTPError: 503",
    "KeyError('city')",
    "Traceback (most recent call last):\n  File",
    "An error occurred while running the tool.",
    "<tool_use_error>File does not exist.</tool_use_error>",
    "404 Client Error: Not Found",
    "The city is unknown.\n\nFix the errors and try again.",
    '"Error: quoted as JSON"',
    '{"error": "no such flight"}',
    '{"error": {"code": 5}}',
    '{"error": "cut by a backe',
    "{'status': 'error', 'message': 'no'}",
    '{"status": "failed", "reason": "no"}',
    '{"success": false}',
    '{"errors": [{"message": "no"}], "data": null}',
    '{"content": [{"type": "text", "text": "no"}], "isError": true}',
    '{"content": [{"type": "text", "text": "Error: no"}], "isError": false}',
    '{"type": "error-text", "value": "no"}',
    '{"output": {"lc": 1, "id": ["ToolMessage"], "kwargs": {"content": "no", "status": "error"}}, "kwargs": {}}',
    "content='Error: no' name='lookup' tool_call_id='1'",
]
SUCCESSES = [
    "",
    "Found 3 log lines: Error: disk full",
    "Errors: 0",
    "Error: none",
    "Error rate is 0.1%",
    "Error handling in Go is explicit",
    "Error 404 means that a page is missing",
    "Error-free build",
    "Exception handling in Python",
    "Failed payments this week: 3",
    "ValueError is raised when a value is wrong",
    "# Error\n\nAn error is a mistake.",
    '{"error": null, "rows": 3}',
    '{"error": "", "errors": []}',
    '{"estimate": 3.1, "error": 0.02}',
    '{"payment": 7, "status": "failed"}',
    '[{"line": 1, "error": "disk full"}]',
    '{"content": [{"type": "text", "text": "fine"}], "isError": false}',
    "User rejected the tool call for `refund`",
]


def one_call(result, dialect=Otel, **options):
    return replay([user("Go"), calls("1"), returns("1", result), assistant("Done")], dialect, **options)


def failed(spans, logs=(), reading=DEFAULTS):
    """The names of the failed calls, once the sampler and the transcript are seen to agree."""
    names = [call.name for call in read(spans, logs, reading).transcript.tool_calls if call.failed]
    assert bool(prescan(spans, logs, reading).failed_tools) == bool(names)
    return names


@pytest.mark.parametrize("tool_spans", [True, False])
@pytest.mark.parametrize("result", FAILURES + SUCCESSES)
def test_a_result_fails_only_if_it_reports_an_error(result, tool_spans):
    assert failed(one_call(result, tool_spans=tool_spans)) == ["lookup"] * (result in FAILURES)


@pytest.mark.parametrize(
    "flag", [{"error.type": "tool_error"}, {"gen_ai.tool.status": "error"}, {"langfuse.observation.level": "ERROR"}]
)
def test_a_dialects_own_flag_fails_a_call(flag):
    spans = one_call("fine")
    spans[2].attributes |= flag
    assert failed(spans) == ["lookup"]


def test_an_error_outside_a_tool_is_not_a_tools_failure():
    request = span(9, {"http.method": "GET", "error.type": "500"}, parent=4, is_error=True)
    retried = span(2, Otel.model([user("Go")], assistant("")) | {"error.type": "429"}, is_error=True)
    assert failed([*one_call("fine"), request, retried]) == []


def test_users_add_their_own_patterns():
    reading = ReadingSettings(failure_patterns=[r"^E\d+\b"])
    spans = one_call('{"result": "E42 out of stock"}')
    assert (failed(spans), failed(spans, reading=reading)) == ([], ["lookup"])


@pytest.mark.parametrize("dialect", [Otel, OpenInference])
def test_a_failure_in_the_history_is_not_this_traces(dialect):
    earlier = [user("Go"), calls("1"), returns("1", "Error: no"), assistant("Sorry")]
    spans = replay([*earlier, user("Again"), calls("1"), returns("1", "fine"), assistant("Done")], dialect, since=4)
    transcript = read(spans).transcript
    assert failed(spans) == []
    assert (transcript.request, [call.result for call in transcript.tool_calls]) == ("Again", ["fine"])
    assert [message.role for message in transcript.history] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize(("since", "names"), [(0, ["lookup"]), (3, [])])
def test_a_failure_just_before_a_users_message_belongs_to_the_trace_that_made_the_call(since, names):
    messages = [user("Go"), calls("1"), returns("1", "Error: no"), user("Keep it short"), assistant("Sorry")]
    assert failed(replay(messages, tool_spans=False, since=since)) == names


def test_a_tool_that_the_provider_ran_can_fail():
    use = {"type": "mcp_tool_use", "id": "1", "name": "search", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "1", "is_error": True, "content": "no"}
    reply = {"role": "assistant", "content": [use, result, {"type": "text", "text": "Sorry"}]}
    spans = [span(1, {"openinference.span.kind": "LLM", "input.value": "Go", "output.value": json.dumps(reply)})]
    assert (failed(spans), read(spans).transcript.answer) == (["search"], "Sorry")


def raising(exception, number=4):
    event = Event("exception", 0, {"exception.type": exception})
    return span(number, Otel.tool("lookup", "{}", ""), events=[event], is_error=True)


def test_a_pause_for_approval_is_skipped_until_the_run_resumes():
    paused = [*replay([user("Go"), calls("1")]), raising("langgraph.errors.GraphInterrupt")]
    assert read(paused) is prescan(paused).skip is Skip.PAUSED
    assert prescan(paused).failed_tools == ()
    resumed = [*paused, span(5, Otel.model([user("Go"), calls("1"), returns("1", "fine")], assistant("Done")))]
    assert (failed(resumed), read(resumed).transcript.answer) == ([], "Done")


def test_a_handoff_is_neither_a_failed_tool_nor_an_error():
    spans = [*replay([user("Go"), calls("1")]), raising("langgraph.errors.ParentCommand")]
    assert (failed(spans), read(spans).transcript.steps[-1].role) == ([], "stopped")


def as_logs(messages, since):
    """A record for each message of each call, as OpenTelemetry's conventions had it until 1.36."""
    spans, logs = [span(1, Otel.agent())], []
    for index, reply in list(enumerate(messages))[since:]:
        if reply["role"] == "assistant":
            spans.append(call := span(index + 2, {"gen_ai.operation.name": "chat"}))
            bodies = [(f"gen_ai.{message['role']}.message", message) for message in messages[:index]]
            for name, body in [*bodies, ("gen_ai.choice", {"message": reply})]:
                logs.append(LogRecord(TRACE, call.span_id, name, len(logs) + 1, body))
    return spans, logs


@st.composite
def conversations(draw):
    """Messages, and where among them this trace took over."""
    messages, starts = [], []
    for results in draw(st.lists(st.lists(st.sampled_from(["fine", "Error: no"]), max_size=3), min_size=1, max_size=3)):
        starts.append(len(messages))
        messages.append(user(draw(st.sampled_from(["Yes", "Go"]))))
        for result in results:
            call_id = draw(st.sampled_from("12"))
            messages += [calls(call_id), returns(call_id, result)]
        messages.append(assistant("Done"))
    return messages, draw(st.sampled_from(starts))


@given(conversations(), st.sampled_from([Otel, OpenInference, "logs"]), st.booleans(), st.booleans(), st.randoms())
def test_sampler_and_transcript_agree_however_a_trace_is_split(conversation, dialect, tool_spans, timeless, random):
    messages, since = conversation
    if dialect == "logs":
        spans, logs = as_logs(messages, since)
    else:
        spans, logs = replay(messages, dialect, tool_spans=tool_spans, since=since), []
    spans = [replace(one, start_ns=0, end_ns=0) for one in spans] if timeless else spans
    shares = [([], []) for _ in range(4)]
    for side, members in enumerate((spans, logs)):
        members += random.sample(members, len(members) // 3)
        random.shuffle(members)
        for member in members:
            random.choice(shares)[side].append(member)
    stored = [orjson.dumps(asdict(prescan_part(*share, DEFAULTS))) for share in shares]

    results = [message["content"] for message in messages[since:] if message["role"] == "tool"]
    made = read(spans, logs).transcript.tool_calls
    assert sorted(call.failed for call in made) == sorted(result != "fine" for result in results)
    assert bool(combine(PartialPrescan(**orjson.loads(fields)) for fields in stored).failed_tools) == (
        "Error: no" in results
    )
