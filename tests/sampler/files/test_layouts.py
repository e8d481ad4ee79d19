"""The same spans, however the file is laid out, packed or damaged."""

import gzip
import json
import os
import threading
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from judgecore.compression import zstd
from judgecore.errors import UserError
from sampler.files import json_text, read_file
from sampler.otlp.records import LogsRequest, logs_in, spans_in
from tests.support.query_apis import otlp_json
from tests.support.traces import agent_traces

REQUESTS = [agent_traces([key], answer="Déjà vu 🙂", at=1e9) for key in range(3)]
SPANS = [span for request in REQUESTS for span in spans_in(request)]
DOCUMENTS = [otlp_json(request) for request in REQUESTS]
MERGED = {"resourceSpans": [resource for document in DOCUMENTS for resource in document["resourceSpans"]]}
LINES = [json.dumps(document, ensure_ascii=False) for document in DOCUMENTS]
BODIES = [request.SerializeToString() for request in REQUESTS]
JSON_LINES = "\n".join(LINES) + "\n"


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


LAYOUTS = {
    "one request": json.dumps(MERGED, indent=2),
    "sorted keys": json.dumps(MERGED, sort_keys=True),
    "array": json.dumps(DOCUMENTS, indent="\t"),
    "lines": JSON_LINES,
    "blank lines and CRLF": "\n\r\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "files joined end to end": "".join("\ufeff" + json.dumps(document, indent=1) for document in DOCUMENTS),
    "among metrics": '{"resourceMetrics": []}\n{}\n' + JSON_LINES,
    "in envelopes": "\n".join(json.dumps({"at": 1, "data": document}) for document in DOCUMENTS),
    "Jaeger's v3 reply": json.dumps({"result": MERGED}),
    "Tempo's v1 reply": json.dumps({"batches": MERGED["resourceSpans"]}),
    "Tempo's v2 reply": json.dumps({"trace": MERGED, "metrics": {}}),
    "UTF-16": JSON_LINES.encode("utf-16"),
    "gzip in parts": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES),
    "zstd": zstd.compress(JSON_LINES.encode()),
    "protobuf": b"".join(BODIES),
    "protobuf, gzipped": gzip.compress(b"".join(BODIES)),
    "Collector proto": framed([b"", *BODIES]),
    "Collector proto with zstd": framed(map(zstd.compress, BODIES)),
    "Collector proto with native zstd": zstd.compress(framed(BODIES)),
    "Collector JSON with zstd": framed(zstd.compress(line.encode()) for line in LINES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_spans(read, layout):
    assert read(LAYOUTS[layout]) == (SPANS, [])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 3000), st.sampled_from([text for text in LAYOUTS.values() if isinstance(text, str)]))
def test_reading_in_pieces_changes_nothing(read, monkeypatch, window, text):
    monkeypatch.setattr(json_text, "WINDOW", window)
    assert read(text) == (SPANS, [])


@pytest.mark.parametrize(
    "write", [lambda r: framed([r.SerializeToString()]), lambda r: json.dumps(otlp_json(r)).encode()]
)
def test_log_records_are_read_beside_spans(tmp_path, write):
    record = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "event_name": "gen_ai.choice", "body": {"int_value": 200}}
    logs = LogsRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    (tmp_path / "both").write_bytes(write(logs) + write(REQUESTS[0]))
    first, second = read_file(tmp_path / "both", pytest.fail)
    assert [(record.event_name, record.body) for record in logs_in(first)] == [("gen_ai.choice", 200)]
    assert second == REQUESTS[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[1][:500].encode(), "not valid JSON"),
        (b'{"resourceSpans": [', "not valid JSON"),
        (b"[INFO] exporter started", "not valid JSON"),
        (b"[2027-01-02 09:00] started", "not valid JSON"),
        (b"exporter started", "not valid JSON"),
        (b"42", "expected a JSON object"),
        (b'{"level": "info"}', "an object with the keys 'level' is not OTLP"),
        (b'{"resourceSpans": 7}', "resourceSpans: expected a list"),
        (b'{"a":' * 5000, "nested too deeply"),
        (LINES[1].encode("cp1252", "ignore").replace(b"order", b"\xe9"), "not UTF-8"),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_bad_line_is_reported_and_the_rest_are_read(read, line, cause, number):
    lines = [LINES[0].encode(), LINES[2].encode()]
    lines.insert(number - 1, line)
    spans, [problem] = read(b"\n".join(lines))
    assert spans == SPANS[:3] + SPANS[6:]
    assert problem.startswith(f"line {number}: ")
    assert cause in problem


def test_a_run_of_bad_lines_is_reported_with_its_end(read):
    spans, problems = read(f"[{LINES[0]}]\npanic\n  at main\n[{LINES[1]}]\n{LINES[2]}")
    assert (spans, problems) == (SPANS, ["line 2: not valid JSON: expecting value; reading resumes at line 4"])


def test_a_bad_span_is_reported_and_the_rest_of_its_request_is_read(read):
    spans, problems = read(json.dumps(MERGED).replace(SPANS[4].trace_id, "nonsense", 1))
    assert spans == SPANS[:3] + SPANS[4:]
    assert problems == ["line 1: resourceSpans[1].scopeSpans[0].spans[0].traceId: expected an id of 32 hex digits"]


def test_a_bad_item_of_an_array_is_passed_over(read):
    spans, [problem] = read(json.dumps(DOCUMENTS, indent=2).replace(f'"{SPANS[4].trace_id}"', "oops", 1))
    assert spans == SPANS[:3] + SPANS[6:]
    assert "item 2: not valid JSON" in problem


@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES[:-50],
        f"[{LINES[0]},{LINES[1]},",
        f"[{LINES[0]},{LINES[1]},{LINES[2][:-50]}",
        gzip.compress(JSON_LINES.encode(), 0)[:-60],
        framed(BODIES)[:-50],
        framed(BODIES[:2]) + b"\0\0",
        b"".join(BODIES)[:-50],
    ],
    ids=range(7),
)
def test_a_file_that_was_cut_short_gives_what_it_has_and_says_so(read, content):
    spans, problems = read(content)
    assert spans == SPANS[:6]
    assert "cut short" in problems[0]


def test_a_damaged_frame_is_passed_over(read):
    spans, [problem] = read(framed([BODIES[0], BODIES[1][:-9], BODIES[2]]))
    assert spans == SPANS[:3] + SPANS[6:]
    assert problem.startswith(f"byte {4 + len(BODIES[0])}: not valid OTLP protobuf")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no spans"),
        (b'{\n"resourceSpans": [],\n}', "line 1: not valid JSON: .* on line [23]"),
        (b"[]", "holds no spans"),
        (b'{"data": [], "total": 0}', "holds no spans"),
        (b"id,input\n1,Hello\n", "line 1: not valid JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a trace file"),
        (b"\xff\xfe\x00\xd8a", "not valid UTF-16"),
        (b"\x1f\x8b\x08garbage", "damaged"),
        (b'{"id": 1}\n' * 5000, "line 1: an object with the keys 'id'"),
        (b'[{"span_id": "1", "attributes": {}}]', "dump of span objects"),
        (b"\n\xff\xff\xff\xff\x07\x12", "more than 256 MiB"),
    ],
    ids=range(11),
)
def test_a_file_without_traces_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_a_path_that_cannot_be_read_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        list(read_file(tmp_path / name, pytest.fail))


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(LAYOUTS["gzip in parts"],)).start()
    assert list(read_file(tmp_path / "pipe", pytest.fail)) == REQUESTS


@pytest.mark.parametrize("layout", ["lines", "array", "one request"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(json_text, "WINDOW", 20_000)
    many = agent_traces(range(300), answer="word " * 1000)
    one = otlp_json(agent_traces([1], answer="word " * 1000))
    texts = {
        "lines": f"{json.dumps(one)}\n" * 300,
        "array": json.dumps([one] * 300),
        "one request": json.dumps(otlp_json(many)),
    }
    size = (tmp_path / "large").write_text(texts[layout])
    tracemalloc.start()
    try:
        count = sum(len(list(spans_in(request))) for request in read_file(tmp_path / "large", pytest.fail))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 900
    assert peak < size / 5
