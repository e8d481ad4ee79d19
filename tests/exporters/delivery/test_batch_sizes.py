import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import orjson
import pytest

from exporters import http
from exporters.delivery import batch_limit
from exporters.delivery.batch_limit import MOST_BATCH_BYTES, BatchLimit
from exporters.delivery.loop import deliver_if_due, deliver_once
from exporters.inline import LogForwarder, SpanForwarder, release_due
from exporters.otlp import grpc
from exporters.sink import RequestUnfinished, SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.attributes import write_attributes
from judgecore.settings import Settings
from judgecore.store.queues import inline_buffer, outbox
from sampler.otlp.fragments import split
from sampler.otlp.records import LogsRequest, spans_in
from tests.exporters.judged import CHEAP, plain, sink_settings
from tests.support.traces import request_of, trace_id

QUEUE = "forward.otlp"


def trace(key, *sizes):
    """A span with a text of each size."""
    ids = {"trace_id": bytes.fromhex(trace_id(key)), "name": "step"}
    spans = [ids | {"span_id": b"%8d" % n, "attributes": {"text": "é" * (size // 2)}} for n, size in enumerate(sizes)]
    return request_of(spans)


def forward(database, receiver, requests, protocol="http/protobuf"):
    """Queues the requests as in-line mode does, and returns the sink."""
    settings = Settings(export=[receiver.export(protocol, inline=True)])
    with database.write() as connection:
        inline_buffer.add_spans(connection, [part for request in requests for part in split(request, settings)[0]], 0)
    while release_due(database, settings, time.time()):
        pass
    return SpanForwarder(settings.export[0])


def drain(database, sink, queue=QUEUE):
    for _ in range(500):
        with suppress(SinkDown):
            if not deliver_once(database, queue, sink):
                break
    with database.read() as connection:
        assert not outbox.backlog(connection)


def ids(spans):
    return Counter((span.trace_id, span.span_id) for span in spans)


def sent_ids(requests):
    return ids(span for request in requests for span in spans_in(request))


@pytest.mark.parametrize("traces, spans", [(600, 20), (1, 12_000)])
def test_a_backend_that_takes_300_spans_a_second_gets_each_once(database, receiver, monkeypatch, traces, spans):
    """The backend's time is simulated: the clock moves on by what each request would take."""
    sent = [trace(key, *[50] * spans) for key in range(traces)]
    sink, real_clock = forward(database, receiver, sent), time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + len(receiver.spans) / 300)
    drain(database, sink)
    assert ids(receiver.spans) == sent_ids(sent)
    assert max(len(list(spans_in(request))) for request in receiver.requests["traces"]) < 300 * 5


def test_a_timeout_halves_the_batch_and_the_limit_then_grows_again(database, receiver, protocol, monkeypatch):
    sent = [trace(key, *[50] * 20) for key in range(100)]
    with monkeypatch.context() as hurried:
        for module in (http, grpc):
            hurried.setattr(module, "TIMEOUT_SECONDS", 0.05)
        impatient = forward(database, receiver, sent, protocol)
        receiver.spans_per_second, first = 2000, impatient.limit.bytes
        with pytest.raises(RequestUnfinished):
            deliver_once(database, QUEUE, impatient)
    receiver.spans_per_second, sink = None, forward(database, receiver, [], protocol)
    sink.limit, shrunk = impatient.limit, impatient.limit.bytes
    drain(database, sink)
    assert first / 3 < shrunk <= first / 2 + 1 and sink.limit.bytes > shrunk
    assert ids(receiver.spans).keys() == sent_ids(sent).keys()


def test_one_span_that_always_times_out_holds_up_no_other(database, receiver):
    sent = [trace(0, 10, 11, 10), trace(1, 10)]
    receiver.refusal, receiver.refuses = 504, lambda span: (span.trace_id, span.span_id[-1]) == (trace_id(0), "1")
    sink = forward(database, receiver, sent)
    for _ in range(10):
        with suppress(RequestUnfinished):
            deliver_once(database, QUEUE, sink)
    assert (len(receiver.spans), set(ids(receiver.spans).values())) == (3, {1})


def test_the_limit_grows_only_after_full_batches_that_were_quick():
    limit = BatchLimit(1000)
    limit.adjust(limit.bytes, 0.1)
    limit.was_reached = True
    limit.adjust(1000, batch_limit.TIMEOUT_SECONDS / 2)
    assert limit.bytes == 1000
    for _ in range(20):
        limit.adjust(limit.bytes, 0.1)
    assert limit.bytes == MOST_BATCH_BYTES


def test_the_limit_falls_before_a_timeout_when_the_sink_slows_down_or_has_been_away(database, receiver):
    sink = forward(database, receiver, [trace(0, 10)])
    sink.limit.bytes = 1_000_000
    sink.limit.adjust(1_000_000, 8)
    assert sink.limit.bytes == 500_000
    receiver.status = 503
    with pytest.raises(SinkDown):
        deliver_once(database, QUEUE, sink)
    assert sink.limit.bytes == BatchLimit().bytes


def test_a_batch_is_bounded_by_its_size_without_compression(database, receiver):
    sink = forward(database, receiver, [trace(key, 1_000_000) for key in range(10)])
    sink.limit.bytes = MOST_BATCH_BYTES
    assert deliver_if_due(database, QUEUE, sink, time.time())
    assert (receiver.attempts, len(receiver.spans)) == (1, 3)


def test_a_trace_that_came_in_many_large_requests_is_never_unpacked_whole(database, receiver):
    forward(database, receiver, [trace(0, 1_000_000) for _ in range(7)])
    with database.read() as connection:
        assert outbox.backlog(connection)[QUEUE].items == 3


@pytest.mark.parametrize("collector", [False, True])
def test_a_request_that_is_too_large_arrives_in_parts_unchanged(database, receiver, collector):
    receiver.max_bytes, receiver.collector = 10_000, collector
    sent = [trace(0, 8000, 8000, 10, 8000), trace(1, 3000, 3000, 3000, 3000)]
    drain(database, forward(database, receiver, sent))
    in_order = sorted(receiver.spans, key=lambda span: (span.trace_id != trace_id(0), span.span_id))
    assert in_order == [span for request in sent for span in spans_in(request)]


def test_an_outage_between_the_parts_of_a_trace_doubles_none(database, receiver):
    receiver.max_bytes, sent = 10_000, [trace(0, *[8000] * 4)]
    receiver.refusal, receiver.refuses = 503, lambda span: len(receiver.spans) == 2 and receiver.attempts < 5
    drain(database, forward(database, receiver, sent))
    assert ids(receiver.spans) == sent_ids(sent)


def test_a_span_that_is_too_large_alone_has_its_largest_values_cut(database, receiver, protocol):
    sent = trace(0, 10, 5_000_000, 10)
    write_attributes(sent.resource_spans[0].scope_spans[0].spans[1].attributes, {"smaller": "y" * 100_000})
    drain(database, forward(database, receiver, [sent], protocol))
    assert ids(receiver.spans) == sent_ids([sent])
    [cut] = [span.attributes for span in receiver.spans if span.attributes.get("tracejudge.truncated")]
    assert cut["text"].endswith("é… [truncated by tracejudge]") and len(cut["text"]) > 1_500_000
    assert cut["smaller"] == "y" * 100_000


def test_a_span_that_is_too_large_through_many_small_events_counts_those_it_lost(database, receiver):
    receiver.max_bytes, sent = 10_000, trace(0, 10)
    for number in range(2000):
        sent.resource_spans[0].scope_spans[0].spans[0].events.add(name=f"token {number}")
    drain(database, forward(database, receiver, [sent]))
    [span] = receiver.requests["traces"][0].resource_spans[0].scope_spans[0].spans
    assert (len(span.events), span.dropped_events_count) == (500, 1500)


def test_log_records_are_split_and_cut_too(database, receiver):
    receiver.max_bytes = 10_000
    records = [{"body": {"string_value": "x" * size}} for size in (8000, 50_000, 8000)]
    sent = LogsRequest(resource_logs=[{"schema_url": "kept", "scope_logs": [{"log_records": records}]}])
    with database.write() as connection:
        outbox.add(connection, ["logs"], [outbox.OutboxItem(sent.SerializeToString())], 0)
    drain(database, LogForwarder(sink_settings(receiver.export())), "logs")
    groups = [group for request in receiver.requests["logs"] for group in request.resource_logs]
    bodies = [record.body.string_value for group in groups for record in group.scope_logs[0].log_records]
    assert (len(bodies), bodies.count("x" * 8000), {group.schema_url for group in groups}) == (3, 2, {"kept"})


def test_verdicts_go_in_smaller_batches_once_one_was_too_large(database, receiver):
    receiver.max_bytes = 20_000
    verdicts = [plain(replace(CHEAP, reasoning="x" * 1000)) for _ in range(100)]
    with database.write() as connection:
        outbox.add(connection, ["export"], [outbox.OutboxItem(orjson.dumps(verdict)) for verdict in verdicts], 0)
    sink = verdict_sink(sink_settings(receiver.export()))
    drain(database, sink, "export")
    assert len(ids(receiver.spans)) == len(receiver.spans) == 100
    assert sink.limit.bytes < 20_000
