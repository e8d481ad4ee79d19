"""Splits an OTLP request by trace, so that each trace's text can be read, forwarded or deleted by itself."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans

from judgecore.compression import zstd
from judgecore.fragment import BufferedSignal, Fragment
from judgecore.settings import Settings
from judgecore.trace import Skip, Trace
from sampler.decide.summary import Summarizer
from sampler.otlp.from_protobuf import with_children
from sampler.otlp.records import (
    Attributes,
    LogRecord,
    LogsRequest,
    OtlpRequest,
    Span,
    TraceRequest,
    logs_in,
    read_attributes,
    read_log,
    read_span,
    resources_in,
    spans_in,
)
from sampler.reading import Prescan, read_trace

BAD_IDS = "a span needs a trace id of 16 bytes and a span id of 8, neither all zeros"
_LONGEST_SERVICE_NAME = 100
# Requests of spans and of log records have the same field numbers, so the same code encodes both.
_RESOURCES_FIELD_NUMBER = TraceRequest.RESOURCE_SPANS_FIELD_NUMBER
_CHILDREN_FIELD_NUMBER = ResourceSpans.SCOPE_SPANS_FIELD_NUMBER


class Split(NamedTuple):
    """`rejected` counts the spans that were left out because their ids are invalid."""

    fragments: list[Fragment]
    rejected: int


class _TracePart(NamedTuple):
    """The protobuf messages of one trace's spans or log records under one resource, as a list for each scope."""

    resource: Attributes
    encoded_resource: bytes
    by_scope: list[tuple[str, bytes, list[Any]]]


def split(request: OtlpRequest, settings: Settings) -> Split:
    """Finishes one trace before it decodes the next, so that a trace's text stays in the processor's cache."""
    signal: BufferedSignal = "traces" if isinstance(request, TraceRequest) else "logs"
    by_trace, rejected = _group_by_trace(request)
    summarizer = Summarizer(settings)
    # A conversation repeats itself in every model call, so compressing saves more in writing and wiping than it costs.
    compressor = zstd.ZstdCompressor(level=-1)
    fragments = []
    for trace_id, parts in by_trace.items():
        spans: list[Span] = []
        logs: list[LogRecord] = []
        resources = []
        for resource, encoded_resource, by_scope in parts:
            scopes = []
            for scope, encoded_scope, messages in by_scope:
                if signal == "traces":
                    spans += [read_span(message, scope, resource) for message in messages]
                else:
                    logs += [read_log(message, scope) for message in messages]
                encoded = [message.SerializeToString() for message in messages]
                scopes.append(with_children(encoded_scope, _CHILDREN_FIELD_NUMBER, encoded))
            resources.append(with_children(encoded_resource, _CHILDREN_FIELD_NUMBER, scopes))
        body = with_children(b"", _RESOURCES_FIELD_NUMBER, resources)
        packed = compressor.compress(body, compressor.FLUSH_FRAME)
        summary = summarizer.summarize(spans, logs)
        service = next(filter(None, (_service_name(part.resource) for part in parts)), "")
        stored = orjson.dumps(summary)
        contents = summary.has_llm, summarizer.saw_evaluations
        fragments.append(Fragment(trace_id.hex(), signal, stored, packed, len(body), service, *contents))
    return Split(fragments, rejected)


def read_bodies(
    bodies: Iterable[tuple[BufferedSignal, bytes]], settings: Settings, prescan: Prescan | None = None
) -> Trace | Skip:
    """Reads one trace in full from its fragments."""
    spans: list[Span] = []
    logs: list[LogRecord] = []
    for signal, body in bodies:
        if signal == "traces":
            spans += spans_in(TraceRequest.FromString(zstd.decompress(body)))
        else:
            logs += logs_in(LogsRequest.FromString(zstd.decompress(body)))
    return read_trace(spans, logs, settings.reading, prescan)


def _group_by_trace(request: OtlpRequest) -> tuple[dict[bytes, list[_TracePart]], int]:
    """Also returns the number of spans that were left out because of their ids."""
    parts, rejected = defaultdict(list), 0
    is_traces = isinstance(request, TraceRequest)
    is_wanted = _has_span_id if is_traces else _is_event
    for by_resource, scopes in resources_in(request):
        scopes_by_trace = defaultdict(list)
        for by_scope, messages in scopes:
            by_trace = defaultdict(list)
            for message in messages[:]:
                by_trace[message.trace_id].append(message)
            scope = ScopeSpans(scope=by_scope.scope, schema_url=by_scope.schema_url).SerializeToString()
            for trace_id, sent in by_trace.items():
                kept = list(filter(is_wanted, sent)) if len(trace_id) == 16 and any(trace_id) else []
                rejected += len(sent) - len(kept)
                if kept:
                    scopes_by_trace[trace_id].append((by_scope.scope.name, scope, kept))
        attributes = read_attributes(by_resource.resource.attributes)
        resource = ResourceSpans(resource=by_resource.resource, schema_url=by_resource.schema_url).SerializeToString()
        for trace_id, trace_scopes in scopes_by_trace.items():
            parts[trace_id].append(_TracePart(attributes, resource if is_traces else b"", trace_scopes))
    return parts, rejected if is_traces else 0


def _has_span_id(span: Any) -> bool:
    return len(span_id := span.span_id) == 8 and any(span_id)


def _is_event(message: Any) -> bool:
    """Only events can hold a transcript, so an application's ordinary log lines are left out."""
    if message.event_name or message.body.HasField("kvlist_value"):
        return True
    return any(pair.key == "event.name" and pair.value.string_value for pair in message.attributes)


def _service_name(resource: Attributes) -> str:
    """PostgreSQL refuses text with a NUL in it."""
    return str(resource.get("service.name", ""))[:_LONGEST_SERVICE_NAME].replace("\0", "")
