"""Each backend's export, as recorded and in the other forms that the backend writes."""

import json

import pytest

from judgecore.errors import UserError
from sampler.files import json_text

TRACE_ID, ROOT_ID, CHILD_ID = "0a" * 16, "0b" * 8, "0c" * 8
AT, AT_NS = "2027-01-01T00:00:00.5Z", 1798761600_500_000_000


def recordings(shared_data):
    """The rows of the table that describes the recordings: file, format, traces, spans."""
    rows = [line.split(" | ") for line in (shared_data / "README.md").read_text().splitlines()]
    return [
        (row[0][2:].removesuffix(" †"), row[4], int(row[6]), int(row[7]))
        for row in rows[:60]
        if len(row) > 10 and "/" in row[0]
    ]


def test_every_recording_is_read_in_full_or_refused_as_a_dump(read, shared_data):
    assert len(recordings(shared_data)) >= 33
    for name, form, trace_count, span_count in recordings(shared_data):
        content = (shared_data / "traces" / name).read_bytes()
        if form.startswith("span dump"):
            with pytest.raises(UserError, match="dump of span objects"):
                read(content)
            content = (shared_data / "traces/as_otlp" / name.replace("/", "__")).read_bytes()
        spans, problems = read(content)
        counts = len({span.trace_id for span in spans}), len({span.span_id for span in spans})
        assert (name, counts, problems) == (name, (trace_count, span_count), [])


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("agentevals/helm.json.gz", "agentevals__helm.json"),
        ("clear/mlflow_b35ed.json.gz", "clear__mlflow_b35ed.json.gz"),
    ],
)
def test_an_export_agrees_with_its_otlp_copy(read, shared_data, name, copy):
    def essentials(path):
        spans, _ = read((shared_data / "traces" / path).read_bytes())
        return {
            (span.trace_id, span.span_id): (
                (span.parent_id, span.name, span.start_ns, span.end_ns, span.is_error),
                {key: value for key, value in span.attributes.items() if key.startswith(("gen_ai.", "mlflow."))},
            )
            for span in spans
        }

    assert essentials(name) == essentials(f"as_otlp/{copy}")


@pytest.mark.parametrize(
    "name", ["agentevals/helm.json.gz", "clear/mlflow_f0828.json", "langfuse/koog-2025-08-26.json"]
)
def test_a_trace_that_is_longer_than_the_window_stays_together(read, shared_data, monkeypatch, name):
    content = (shared_data / "traces" / name).read_bytes()
    expected = read(content)
    monkeypatch.setattr(json_text, "WINDOW", 500)
    assert read(content) == expected


def test_jaeger_ids_status_scope_and_logs_are_restored(read):
    tags = {"error": True, "otel.status_description": "boom", "otel.library.name": "agent", "w3c.tracestate": "ot=th:8"}
    span = {
        "traceID": "abc",
        "spanID": "c",
        "operationName": "tool",
        "references": [
            {"refType": "CHILD_OF", "traceID": "def", "spanID": "1"},
            {"refType": "FOLLOWS_FROM", "traceID": "abc", "spanID": "2"},
            {"refType": "CHILD_OF", "traceID": "abc", "spanID": "3"},
        ],
        "startTime": 5,
        "duration": 2,
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
        "logs": [{"timestamp": 6, "fields": [{"key": "event", "value": "gen_ai.choice"}, {"key": "n", "value": 1}]}],
        "processID": "p1",
    }
    trace = {"traceID": "abc", "spans": [{"spanID": "d"}, span], "processes": {"p1": {"serviceName": "shop"}}}
    [span], problems = read({"data": [trace]})
    assert problems == ["line 1: data[0]: span 1: the field 'startTime' is missing"]
    assert (span.trace_id, span.parent_id, span.end_ns) == ("abc".zfill(32), "3".zfill(16), 7000)
    assert (span.is_error, span.status_message, span.scope, span.trace_state) == (True, "boom", "agent", "ot=th:8")
    assert [(event.name, event.attributes) for event in span.events] == [("gen_ai.choice", {"n": 1})]
    assert span.resource == {"service.name": "shop"}


@pytest.mark.parametrize(
    "events",
    [
        {"Events": [{"Timestamp": AT, "Name": "exception", "Attributes": {"a": "b"}}]},
        {"Events.Timestamp": [AT], "Events.Name": ["exception"], "Events.Attributes": [{"a": "b"}]},
    ],
)
def test_clickhouse_rows_keep_nanoseconds_status_and_events(read, events):
    row = {"Timestamp": "2027-01-01 00:00:00.000000007", "TraceId": TRACE_ID, "SpanId": ROOT_ID, "SpanName": "tool"}
    [span], _ = read({"meta": [], "data": [row | {"Duration": "3", "StatusCode": "STATUS_CODE_ERROR"} | events]})
    assert (span.end_ns, span.is_error) == (1798761600_000_000_010, True)
    assert [(event.name, event.time_ns, event.attributes) for event in span.events] == [
        ("exception", AT_NS, {"a": "b"})
    ]


def test_an_mlflow_2_trace_is_read(read):
    span = {
        "name": "tool",
        "context": {"span_id": f"0x{CHILD_ID}", "trace_id": f"0x{TRACE_ID}"},
        "parent_id": None,
        "start_time": 5,
        "end_time": 7,
        "status_code": "ERROR",
        "status_message": "boom",
        "attributes": {"mlflow.spanType": '"TOOL"', "user.tier": '"gold"'},
        "events": [{"name": "exception", "timestamp": 6, "attributes": {}}],
    }
    info = {"request_id": "1", "request_metadata": {"mlflow.trace.session": "s1"}, "tags": {"feature": "orders"}}
    [span], _ = read({"info": info, "data": {"spans": [span]}})
    assert (span.trace_id, span.span_id, span.is_error, span.events[0].time_ns) == (TRACE_ID, CHILD_ID, True, 6)
    assert span.attributes == {
        "mlflow.spanType": '"TOOL"',
        "user.tier": "gold",
        "session.id": "s1",
        "feature": "orders",
    }


def test_an_mlflow_server_reply_is_read(read):
    span = {"trace_id": TRACE_ID, "span_id": ROOT_ID, "attributes": [{"key": "k", "value": {"string_value": "v"}}]}
    [span], _ = read({"trace": {"trace_info": {"trace_id": f"tr-{TRACE_ID}"}, "spans": [span]}})
    assert (span.trace_id, span.attributes) == (TRACE_ID, {"k": "v"})


def test_a_langfuse_observation_gets_back_what_its_metadata_kept(read, shared_data):
    spans, _ = read((shared_data / "traces/langfuse/openai-agents-2025-09-30.json").read_bytes())
    [tool] = [span for span in spans if span.name == "get_weather"]
    assert tool.attributes["langfuse.observation.type"] == "tool"
    assert tool.attributes["langfuse.observation.output"] == "The weather in Tokyo is sunny."
    assert tool.attributes["openinference.span.kind"] == "TOOL"
    assert (tool.scope, tool.resource["telemetry.sdk.language"]) == (
        "openinference.instrumentation.openai_agents",
        "python",
    )


def test_a_langfuse_trace_from_before_opentelemetry_gets_a_root_and_stable_ids(read):
    observations = [{"id": name, "type": "TOOL", "startTime": AT, "endTime": AT, "level": "ERROR"} for name in "ab"]
    trace = {"id": "order-7", "timestamp": AT, "input": {"q": "Où?"}, "output": "Here.", "userId": "u"}
    (first, second, root), _ = read(trace | {"observations": observations})
    assert (first.parent_id, second.parent_id, root.parent_id, first.is_error) == (root.span_id, root.span_id, "", True)
    assert json.loads(root.attributes["langfuse.observation.input"]) == {"q": "Où?"}
    assert (root.attributes["user.id"], root.attributes["tracejudge.source.trace_id"]) == ("u", "order-7")
    [alone], _ = read({"id": "a", "trace_id": "order-7", "type": "TOOL", "start_time": "2027-01-01 00:00:00.500000"})
    assert (alone.trace_id, alone.span_id, alone.start_ns) == (root.trace_id, first.span_id, AT_NS)
    assert alone.attributes["tracejudge.source.span_id"] == "a"


def test_a_list_of_langfuse_traces_gives_their_requests_and_answers(read):
    trace = {
        "id": TRACE_ID,
        "timestamp": AT,
        "input": "Hi",
        "output": "Hello",
        "sessionId": None,
        "observations": ["a"],
    }
    [root], _ = read({"data": [trace], "meta": {}})
    assert (root.trace_id, root.attributes["langfuse.observation.output"]) == (TRACE_ID, "Hello")


def test_a_phoenix_row_gets_its_kind_back(read):
    row = {"name": "tool", "context": {"trace_id": TRACE_ID, "span_id": ROOT_ID}, "start_time": AT, "end_time": AT}
    [span], _ = read({"data": [row | {"span_kind": "TOOL", "status_code": "ERROR"}], "next_cursor": None})
    assert (span.attributes, span.is_error) == ({"openinference.span.kind": "TOOL"}, True)
