import threading
from collections import Counter

import pytest

from judgecore.attributes import write_attributes
from sampler.otlp.records import LogsRequest
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider

ADDED = ("tracejudge.", "gen_ai.evaluation.", "evaluations.")


def spans_of(requests):
    """Each span with all that surrounds it, as bytes, less the attributes that we add."""
    found = Counter()
    for group in (group for request in requests for group in request.resource_spans):
        for scope in (scope for scope in group.scope_spans if scope.scope.name != "tracejudge"):
            for original in scope.spans:
                span = type(original).FromString(original.SerializeToString())
                while span.attributes and span.attributes[-1].key.startswith(ADDED):
                    span.attributes.pop()
                parts = (group.resource, scope.scope, span)
                found[group.schema_url, *(part.SerializeToString() for part in parts)] += 1
    return found


def traffic(keys, **options):
    request = request_of([span for key in keys for span in agent_spans(key, request="I am mia@example.com", **options)])
    request.resource_spans[0].schema_url = "https://example.com/schema"
    for span in request.resource_spans[0].scope_spans[0].spans:
        span.flags, span.dropped_events_count = 0x101, 2
        span.links.add(trace_id=b"t" * 16, span_id=b"s" * 8)
        write_attributes(span.events.add(name="note", time_unix_nano=5).attributes, {"raw": b"\xff", "list": [1, 2.5]})
    return request


@pytest.fixture
def sink():
    with OtlpSink() as running:
        yield running


def test_every_span_comes_out_once_with_the_verdicts_on_the_judged_span(cli, database_url, sink):
    with SimulatedProvider(lambda call: reply()) as provider:
        deployment = Deployment(
            cli,
            database=database_url,
            judges=judges(provider),
            rubrics=["task_success", "instruction_following"],
            export=[sink.export(inline=True)],
        )
        late = request_of([agent_spans(0)[1] | {"span_id": b"too late"}])
        plain = request_of([agent_spans("web")[0] | {"name": "GET /", "attributes": {}}])
        sent = [traffic(range(50)), traffic(range(50, 55), failed=True), plain]
        logs = LogsRequest(resource_logs=[{"scope_logs": [{"log_records": [{"body": {"string_value": "hello"}}]}]}])
        with deployment.serve():
            for request in sent:
                deployment.post(request)
            deployment.post(logs, "/v1/logs")
            deployment.settled(56)
            deployment.post(late)
            deployment.settled(56)

    assert spans_of(sink.requests["traces"]) == spans_of([*sent, late])
    assert sink.requests["logs"] == [logs]
    verdicts = cli.json("verdicts")
    assert len(verdicts) > 5
    spans = {(span.trace_id, span.span_id): span.attributes for span in sink.spans}
    for verdict in verdicts:
        assert (
            spans[verdict["trace_id"], verdict["span_id"]][f"tracejudge.{verdict['rubric']}.label"] == verdict["label"]
        )
    assert len(spans) == 55 * 3 + 2


def test_with_the_judge_down_and_after_a_crash_spans_go_on_and_the_verdict_follows(cli, sink):
    recovered = threading.Event()
    with SimulatedProvider(lambda call: reply() if recovered.is_set() else Answer("down", status=503)) as provider:
        export = [sink.export(inline=True, inline_deadline_seconds=3)]
        deployment = Deployment(cli, judges=judges(provider), export=export)
        sent = traffic([1], failed=True)
        process = deployment.serve().start()
        deployment.post(sent)
        process.kill()
        with process:
            wait_for(lambda: len(sink.spans) == 3, "the deadline")
            assert sink.requests["traces"] == [sent]
            recovered.set()
            deployment.settled(1)
    assert spans_of(sink.requests["traces"]) == spans_of([sent])
    assert [(span.name, span.trace_id) for span in sink.spans[3:]] == [("evaluate task_success", trace_id(1))]
