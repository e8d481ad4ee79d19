"""Traces whose outermost span has its parent in another process, and spans that come after a decision."""

import orjson
import pytest
from google.protobuf import json_format
from sqlalchemy import select, update

from judgecore.store import state
from judgecore.store.ingest import buffer, decisions
from rubrics.config import Config
from sampler.formats import clickhouse, jaeger
from sampler.otlp import from_json
from sampler.otlp.records import spans_in
from tests.support.pipeline import Pipeline
from tests.support.traces import ROOT, agent_spans, request_of, trace_id
from tracejudge.queries.verdicts.explanation import explain_trace

CALLER = bytes.fromhex("00000000000000c1")
LOCAL, REMOTE = 0x101, 0x301
INTERNAL, SERVER, CONSUMER = 1, 2, 5


@pytest.fixture
def pipeline(database):
    return Pipeline(database, sampling={"successes": 1})


def called(key, service="shop", attributes=None, **fields):
    root, *rest = agent_spans(key, attributes=attributes)
    return request_of([root | {"parent_span_id": CALLER} | (fields or {"flags": REMOTE}), *rest], service)


def caller(key, span_id=CALLER, parent=b"", answer="The front desk says that it ships today."):
    root = agent_spans(key, answer=answer)[0]
    times = {
        name: root[name] + shift * 10**9 for name, shift in (("start_time_unix_nano", -9), ("end_time_unix_nano", 1))
    }
    return request_of([root | {"span_id": span_id, "parent_span_id": parent} | times], "front desk")


def explain(pipeline, key):
    return explain_trace(pipeline.database, Config.of(pipeline.settings), trace_id(key), pipeline.now).detail


def test_a_local_root_is_decided_after_two_quiet_periods_and_other_spans_wait(pipeline):
    local_roots = {
        "flags": {"flags": REMOTE, "kind": INTERNAL},
        "server": {"kind": SERVER},
        "consumer": {"kind": CONSUMER, "flags": 1},
        "langfuse": {"flags": LOCAL, "attributes": {"langfuse.internal.as_root": True}},
    }
    others = {"inner server": {"flags": LOCAL, "kind": SERVER}, "no sign": {"kind": INTERNAL}}
    pipeline.decide(*(called(key, **fields) for key, fields in (local_roots | others).items()))
    assert "called from another process" in explain(pipeline, "flags")
    pipeline.wait(10)
    assert {key for key in local_roots | others if pipeline.decision(trace_id(key))} == set(local_roots)
    assert pipeline.sample(trace_id("flags")).trace.transcript.answer == "It ships today."


def test_a_caller_whose_client_span_has_come_is_waited_for(pipeline):
    outer = bytes.fromhex("00000000000000c0")
    pipeline.decide(called(1))
    pipeline.receive(caller(1, parent=outer))
    pipeline.wait(900)
    assert not pipeline.decision(trace_id(1))
    pipeline.decide(caller(1, outer))
    assert pipeline.sample(trace_id(1)).trace.span_count == 5


def test_a_caller_that_has_sent_any_span_is_waited_for(pipeline):
    pipeline.receive(caller(1, bytes.fromhex("00000000000000c2"), CALLER), called(1))
    pipeline.wait(900)
    assert not pipeline.decision(trace_id(1))


def test_work_that_runs_on_below_a_local_root_gets_two_minutes(pipeline):
    stray = agent_spans(1)[1] | {"span_id": b"stray..1", "parent_span_id": b"running."}
    pipeline.decide(called(1), request_of([stray]))
    pipeline.wait(100)
    assert not pipeline.decision(trace_id(1))
    pipeline.wait(10)
    assert pipeline.decision(trace_id(1))


def test_a_service_whose_callers_were_seen_to_export_waits_longer_and_no_other_does(pipeline):
    pipeline.decide(called(1), caller(1))
    pipeline.restart()
    pipeline.decide(called(2), called(3, "behind a gateway"))
    pipeline.wait(90)
    assert pipeline.decision(trace_id(3))
    pipeline.decide(caller(2))
    assert pipeline.sample(trace_id(2)).trace.span_count == 4


def test_after_one_caller_came_too_late_the_full_wait_applies_for_a_week(pipeline):
    pipeline.decide(called(1))
    pipeline.wait(10)
    pipeline.wait(300)
    pipeline.decide(caller(1))
    assert pipeline.decision(trace_id(1)).late_spans == 1
    pipeline.decide(called(2))
    pipeline.wait(1500)
    pipeline.decide(caller(2))
    assert pipeline.sample(trace_id(2)).trace.span_count == 4
    pipeline.wait(9 * 86400)
    pipeline.decide(called(3))
    pipeline.wait(10)
    assert pipeline.decision(trace_id(3))


@pytest.mark.parametrize("gap", [10, 300], ids=["within the grace period", "after it"])
def test_later_turns_under_one_trace_id_are_counted_and_repeats_are_not(pipeline, gap):
    first = called(1)
    pipeline.decide(first)
    pipeline.wait(10)
    second = request_of([span | {"span_id": b"turn 2 " + span["span_id"][-1:]} for span in agent_spans(1)])
    for request, late in ((first, 0), (second, 3), (second, 3), (first, 3)):
        pipeline.wait(gap)
        pipeline.decide(request)
        assert pipeline.decision(trace_id(1)).late_spans == late
    assert pipeline.read(state.get, state.LATE_SPANS) == 3
    assert pipeline.counts() == {"successes": (1, 1)}
    assert "3 spans arrived late" in explain(pipeline, 1)
    pipeline.decide(called(2))
    pipeline.wait(10)
    assert pipeline.decision(trace_id(2)), "a reused id is no sign of a caller"


def test_summaries_and_decisions_from_the_first_release_are_read(pipeline):
    pipeline.receive(request_of(agent_spans(1)))
    with pipeline.database.write() as connection:
        summary = orjson.loads(connection.scalar(select(buffer.fragments.c.summary)))
        del summary["services"], summary["remote_parents"]
        connection.execute(update(buffer.fragments).values(summary=orjson.dumps(summary)))
    pipeline.wait(10)
    assert pipeline.sample(trace_id(1))
    with pipeline.database.write() as connection:
        connection.execute(update(decisions.decisions).values(span_ids=None))
    pipeline.decide(request_of(agent_spans(1)))
    assert pipeline.decision(trace_id(1)).late_spans == 0


def test_flags_and_kinds_come_through_json_and_converted_formats():
    document = json_format.MessageToDict(called(1, flags=REMOTE, dropped_attributes_count=7))
    span = next(spans_in(from_json.trace_request(document)))
    assert (span.is_local_root, span.dropped_attributes) == (True, 7)

    ids = {"traceID": trace_id(1), "spanID": ROOT, "parentSpanID": CALLER.hex(), "startTime": 1}
    tags = [{"key": "span.kind", "value": "server"}, {"key": "otel.dropped_attributes_count", "value": 7}]
    (span,) = spans_in(jaeger.read({"spans": [ids | {"tags": tags}]}, pytest.fail))
    assert (span.is_local_root, span.dropped_attributes) == (True, 7)

    row = {
        "TraceId": trace_id(1),
        "SpanId": ROOT,
        "ParentSpanId": CALLER.hex(),
        "SpanName": "",
        "Timestamp": "2026-01-01",
    }
    for kind, is_local_root in (("Server", True), ("SPAN_KIND_CONSUMER", True), ("Client", False)):
        (span,) = spans_in(clickhouse.read(row | {"SpanKind": kind}, pytest.fail))
        assert span.is_local_root == is_local_root
