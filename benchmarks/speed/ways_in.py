"""Ingest through each interface and shape of traffic. Each sender returns the traces and spans that were taken."""

import gzip
import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from random import randbytes

import grpc

from benchmarks.speed.load import PROTOBUF, flood
from benchmarks.speed.workload import Requests
from judgecore.attributes import write_attributes
from judgecore.compression import zstd
from judgecore.errors import UserError
from sampler.files import read_file
from sampler.otlp.records import LogsRequest, TraceRequest, spans_in
from tests.support.programs import ROOT
from tests.support.query_apis import otlp_json

RECORDINGS = ROOT.parent / "shared/data/traces"


def protobuf(deployment, seconds, spans_a_trace=8, traces_a_request=64, connections=8):
    requests = Requests(spans_a_trace, traces_a_request)
    traces = flood(f"{deployment.url}/v1/traces", requests, seconds, connections=connections) * traces_a_request
    return traces, traces * spans_a_trace


def compressed(encoding, deployment, seconds):
    compress = {"gzip": partial(gzip.compress, compresslevel=1), "zstd": zstd.compress}[encoding]
    bodies, headers = map(compress, Requests()), PROTOBUF | {"content-encoding": encoding}
    traces = flood(f"{deployment.url}/v1/traces", bodies, seconds, headers) * 64
    return traces, traces * 8


def as_json(deployment, seconds):
    """Only the trace ids are new in each request, which is enough where nothing is judged."""
    request = TraceRequest.FromString(next(Requests(variety=1)))
    suffix = b"." * 9
    template = json.dumps(otlp_json(request)).encode()
    bodies = (template.replace(suffix.hex().encode(), randbytes(9).hex().encode()) for _ in cycle([None]))
    traces = flood(f"{deployment.url}/v1/traces", bodies, seconds, {"content-type": "application/json"}) * 64
    return traces, traces * 8


def over_grpc(deployment, seconds):
    requests, deadline = Requests(), time.monotonic() + seconds

    def send(_):
        sent = 0
        with grpc.insecure_channel(deployment.grpc_url.removeprefix("http://")) as channel:
            export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            while time.monotonic() < deadline:
                export(next(requests))
                sent += 64
        return sent

    with ThreadPoolExecutor(8) as threads:
        traces = sum(threads.map(send, range(8)))
    return traces, traces * 8


def text_in_logs(deployment, seconds):
    """Each request of spans is followed by one that holds their messages, as log events."""
    traces, logs = TraceRequest.FromString(next(Requests(variety=1))), LogsRequest()
    records = logs.resource_logs.add().scope_logs.add().log_records
    for span, read in zip(traces.resource_spans[0].scope_spans[0].spans, list(spans_in(traces)), strict=True):
        if messages := {key: read.attributes.pop(key) for key in list(read.attributes) if key.endswith(".messages")}:
            record = records.add(trace_id=span.trace_id, span_id=span.span_id, time_unix_nano=read.end_ns)
            record.event_name = "gen_ai.client.inference.operation.details"
            write_attributes(record.attributes, messages)
            del span.attributes[:]
            write_attributes(span.attributes, read.attributes)
    templates = {"traces": traces.SerializeToString(), "logs": logs.SerializeToString()}

    def pairs():
        while suffix := randbytes(9):
            yield [(f"/v1/{signal}", body.replace(b"." * 9, suffix)) for signal, body in templates.items()]

    sent = flood(deployment.url, pairs(), seconds) * 64
    return sent, sent * 8


def one_span_a_request(deployment, seconds):
    return protobuf(deployment, seconds, spans_a_trace=1, traces_a_request=1, connections=32)


def thousand_span_traces(deployment, seconds):
    return protobuf(deployment, seconds, spans_a_trace=1000, traces_a_request=1)


def recordings(deployment, seconds):
    """Every recorded trace that is complete and under a mebibyte, all in each request, under new ids."""
    by_trace = defaultdict(TraceRequest)
    for request in recorded_requests():
        for group in request.resource_spans:
            for scope in group.scope_spans:
                for span in scope.spans:
                    copy = by_trace[span.trace_id].resource_spans.add(resource=group.resource)
                    copy.scope_spans.add(scope=scope.scope, spans=[span])
    whole = {key: request for key, request in by_trace.items() if _is_complete(request) and request.ByteSize() < 2**20}
    templates = {key: request.SerializeToString() for key, request in whole.items()}
    bodies = (b"".join(body.replace(key, randbytes(16)) for key, body in templates.items()) for _ in cycle([None]))
    requests = flood(f"{deployment.url}/v1/traces", bodies, seconds)
    return requests * len(whole), requests * sum(len(request.resource_spans) for request in whole.values())


def recorded_requests():
    for file in sorted(RECORDINGS.glob("*/*")):
        # The ad hoc span dumps are refused; as_otlp holds their copies.
        with suppress(UserError):
            yield from (request for request in read_file(file, print) if isinstance(request, TraceRequest))


def _is_complete(request):
    spans = list(spans_in(request))
    parents = {span.parent_id for span in spans}
    return "" in parents and parents <= {"", *(span.span_id for span in spans)}


SENDERS = {
    "HTTP protobuf": protobuf,
    "HTTP gzip": partial(compressed, "gzip"),
    "HTTP zstd": partial(compressed, "zstd"),
    "HTTP JSON": as_json,
    "gRPC": over_grpc,
    "text in logs": text_in_logs,
    "one span a request": one_span_a_request,
    "1,000-span traces": thousand_span_traces,
    "recorded traces": recordings,
}
