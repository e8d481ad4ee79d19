"""Splits an OTLP request by trace, so that each trace's text can be read, forwarded or deleted by itself."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs, ScopeLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from judgecore.compression import zstd
from judgecore.fragment import BufferedSignal, Fragment
from judgecore.settings import Settings
from judgecore.trace import Skip, Trace
from sampler.decide.summary import Summarizer
from sampler.otlp.from_protobuf import with_children
from sampler.otlp.records import (
    LogRecord,
    LogsRequest,
    OtlpRequest,
    Span,
    TraceRequest,
    logs_in,
    read_attributes,
    read_log,
    read_span,
    spans_in,
)
from sampler.reading import Prescan, read_trace

BAD_IDS = "a span needs a trace id of 16 bytes and a span id of 8, neither all zeros"
_LONGEST_SERVICE_NAME = 100
# It is the same in a request of spans and in one of log records.
_RESOURCES_FIELD_NUMBER = TraceRequest.RESOURCE_SPANS_FIELD_NUMBER


class Split(NamedTuple):
    """`rejected` counts the spans that were left out for BAD_IDS."""

    fragments: list[Fragment]
    rejected: int


@dataclass(slots=True)
class _Share:
    """`resources` are the encoded ResourceSpans or ResourceLogs of the request that holds just this trace."""

    resources: list[bytes] = field(default_factory=list)
    service: str = ""
    spans: list[Span] = field(default_factory=list)
    logs: list[LogRecord] = field(default_factory=list)


def split(request: OtlpRequest, settings: Settings) -> Split:
    shares, rejected = _share_spans(request) if isinstance(request, TraceRequest) else (_share_logs(request), 0)
    signal: BufferedSignal = "traces" if isinstance(request, TraceRequest) else "logs"
    summarizer = Summarizer(settings)
    # A conversation repeats itself in every model call, so this saves more in writing and wiping than it costs.
    compressor = zstd.ZstdCompressor(level=-1)
    fragments = []
    for trace_id, share in shares.items():
        body = with_children(b"", _RESOURCES_FIELD_NUMBER, share.resources)
        summary = summarizer.summarize(share.spans, share.logs)
        packed = compressor.compress(body, compressor.FLUSH_FRAME)
        stored = orjson.dumps(summary)
        fragments.append(Fragment(trace_id.hex(), signal, stored, packed, len(body), share.service, summary.has_llm))
    return Split(fragments, rejected)


def read_bodies(
    bodies: Iterable[tuple[BufferedSignal, bytes]], settings: Settings, outlook: Prescan | None = None
) -> Trace | Skip:
    """Reads one trace in full from its fragments."""
    spans: list[Span] = []
    logs: list[LogRecord] = []
    for signal, body in bodies:
        if signal == "traces":
            spans += spans_in(TraceRequest.FromString(zstd.decompress(body)))
        else:
            logs += logs_in(LogsRequest.FromString(zstd.decompress(body)))
    return read_trace(spans, logs, settings.reading, outlook)


def _share_spans(request: TraceRequest) -> tuple[dict[bytes, _Share], int]:
    shares: dict[bytes, _Share] = defaultdict(_Share)
    rejected = 0
    for by_resource in request.resource_spans:
        resource = read_attributes(by_resource.resource.attributes)
        service, scopes_by_trace = _service_name(resource), defaultdict(list)
        for by_scope in by_resource.scope_spans:
            scope = by_scope.scope.name
            bare_scope = ScopeSpans(scope=by_scope.scope, schema_url=by_scope.schema_url).SerializeToString()
            by_trace = defaultdict(list)
            for span in by_scope.spans[:]:
                by_trace[span.trace_id].append(span)
            for trace_id, sent in by_trace.items():
                spans = [span for span in sent if _is_id(span.span_id, 8)] if _is_id(trace_id, 16) else []
                rejected += len(sent) - len(spans)
                if not spans:
                    continue
                share = shares[trace_id]
                share.service = share.service or service
                share.spans += [read_span(span, scope, resource) for span in spans]
                encoded = [span.SerializeToString() for span in spans]
                scopes_by_trace[trace_id].append(with_children(bare_scope, ScopeSpans.SPANS_FIELD_NUMBER, encoded))
        bare = ResourceSpans(resource=by_resource.resource, schema_url=by_resource.schema_url).SerializeToString()
        for trace_id, scopes in scopes_by_trace.items():
            shares[trace_id].resources.append(with_children(bare, ResourceSpans.SCOPE_SPANS_FIELD_NUMBER, scopes))
    return shares, rejected


def _share_logs(request: LogsRequest) -> dict[bytes, _Share]:
    """Keeps the records that are events of some trace. An application's ordinary log lines hold no transcript."""
    shares: dict[bytes, _Share] = defaultdict(_Share)
    for by_resource in request.resource_logs:
        service = _service_name(read_attributes(by_resource.resource.attributes))
        for by_scope in by_resource.scope_logs:
            for message in by_scope.log_records:
                if not _is_id(message.trace_id, 16):
                    continue
                record = read_log(message, by_scope.scope.name)
                if record.event_name or isinstance(record.body, dict):
                    share = shares[message.trace_id]
                    share.service = share.service or service
                    share.logs.append(record)
                    by_itself = ScopeLogs(scope=by_scope.scope, log_records=[message])
                    share.resources.append(ResourceLogs(scope_logs=[by_itself]).SerializeToString())
    return shares


def _service_name(resource: dict[str, Any]) -> str:
    """PostgreSQL refuses text with a NUL in it."""
    return str(resource.get("service.name", ""))[:_LONGEST_SERVICE_NAME].replace("\0", "")


def _is_id(value: bytes, length: int) -> bool:
    return len(value) == length and any(value)
