"""A bounded, coverage-guided run over our own parsers, from seeds made here. Needs `pip install atheris`.

python -m benchmarks.fuzz -max_total_time=300
"""

import gzip
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sampler", "judgecore", "rubrics", "worker"]):
    from judgecore.errors import UserError
    from judgecore.masking import Masker
    from judgecore.settings import Settings, load_settings
    from judgecore.trace import Skip
    from rubrics.loader import load_rubric
    from rubrics.prompt.rendering import render
    from sampler.decide.summary import Summary
    from sampler.files import read_file
    from sampler.otlp import from_json, from_protobuf
    from sampler.otlp.fragments import read_bodies, split
    from sampler.otlp.records import LogsRequest, TraceRequest

import orjson
from google.protobuf.json_format import MessageToJson

from tests.support.programs import ROOT
from tests.support.traces import agent_spans, agent_traces, request_of

SETTINGS = Settings(sampling={"rules": [{"name": "rule", "when": {"span.name": "chat*"}, "rate": 1}]})
MASKER = Masker(SETTINGS.privacy, b"key")
CONTENT_KEYS = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.call.result", "gen_ai.system_instructions"),
    *("input.value", "output.value", "gen_ai.prompt", "gen_ai.completion", "ai.prompt.messages", "mlflow.spanOutputs"),
    *("langfuse.observation.input", "traceloop.entity.output", "gcp.vertex.agent.llm_request", "final_result"),
)


def follow(request):
    """Whatever was accepted must be read, masked, stored and rendered without an error."""
    for fragment in split(request, SETTINGS).fragments:
        summary = Summary.merged([fragment.summary])
        assert not summary.is_unreadable
        summary.prescan()
        trace = read_bodies([(fragment.signal, fragment.body)], SETTINGS)
        if not isinstance(trace, Skip):
            orjson.dumps(masked := MASKER.trace(trace))
            render(masked.transcript, 1000)


def from_the_wire(decode):
    def target(data, _file):
        try:
            request = decode(data)
        except ValueError:
            return
        follow(request)

    return target


def in_a_span(data, _file):
    spans = agent_spans(1)
    if data:
        attributes = spans[data[0] % 3]["attributes"]
        attributes.pop("gen_ai.input.messages" if data[0] & 128 else "gen_ai.output.messages", None)
        attributes[CONTENT_KEYS[data[0] % len(CONTENT_KEYS)]] = data[1:].decode(errors="replace")
    follow(request_of(spans))


def from_a_file(read):
    def target(data, file):
        file.write_bytes(data)
        with suppress(UserError):
            read(file)

    return target


def targets():
    traces = agent_traces([1], failed=True)
    as_json, as_protobuf = MessageToJson(traces, indent=None).encode(), traces.SerializeToString()
    record = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "event_name": "gen_ai.choice", "body": {"string_value": "{}"}}
    logs = LogsRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "Error: no"}]
    contents = [orjson.dumps({"messages": chat}), agent_spans(1)[0]["attributes"]["gen_ai.input.messages"].encode()]
    jaeger = {"traceID": "ab", "spanID": "cd", "startTime": 1, "duration": 1, "tags": [], "processID": "p"}
    exports = [
        {"data": [{"traceID": "ab", "spans": [jaeger], "processes": {"p": {"serviceName": "s"}}}]},
        {"id": "a", "traceId": "b", "type": "GENERATION", "startTime": "2027-01-01T00:00:00Z", "input": chat},
    ]
    return [
        (from_the_wire(lambda data: from_protobuf.decode(TraceRequest, data)), [as_protobuf]),
        (from_the_wire(lambda data: from_protobuf.decode(LogsRequest, data)), [logs.SerializeToString()]),
        (from_the_wire(lambda data: from_json.trace_request(from_json.parse(data))), [as_json]),
        (in_a_span, [bytes([key]) + content for key in range(0, 256, 9) for content in contents]),
        (
            from_a_file(lambda file: [follow(request) for request in read_file(file, lambda problem: None)]),
            [as_json, as_protobuf, gzip.compress(as_json), *map(orjson.dumps, exports)],
        ),
        (from_a_file(load_settings), [(ROOT / "deploy/tracejudge.yaml").read_bytes().replace(b"$", b"")]),
        (from_a_file(load_rubric), [(ROOT / "rubrics/task_success.yaml").read_bytes()]),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        corpus, table = Path(scratch, "corpus"), targets()
        corpus.mkdir()
        for index, (_, seeds) in enumerate(table):
            for number, seed in enumerate(seeds):
                (corpus / f"{index}-{number}").write_bytes(bytes([index]) + seed)

        def one_input(data):
            if data:
                table[data[0] % len(table)][0](data[1:], Path(scratch, "input.yaml"))

        atheris.Setup([*sys.argv, "-timeout=10", f"-artifact_prefix={tempfile.gettempdir()}/", str(corpus)], one_input)
        atheris.Fuzz()
