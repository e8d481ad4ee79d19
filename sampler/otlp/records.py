"""Reads spans and log records from OTLP messages into plain Python values.

Every source (push, pull, files) hands on OTLP requests, and this is the one place that opens them.
Repeated fields are sliced before they are walked: walking one directly ends in an exception, which is slow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest as LogsRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest as TraceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

__all__ = ["Event", "LogRecord", "LogsRequest", "OtlpRequest", "Span", "TraceRequest", "logs_in", "spans_in"]

OtlpRequest = TraceRequest | LogsRequest
Attributes = dict[str, Any]

_ERROR = trace_pb2.Status.STATUS_CODE_ERROR
_REMOTENESS_IS_KNOWN = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_PARENT_IS_REMOTE = trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_ENTRY_KINDS = (trace_pb2.Span.SPAN_KIND_SERVER, trace_pb2.Span.SPAN_KIND_CONSUMER)
# Given a trace id to use, Langfuse's SDK makes up a parent that is never sent, and marks the span with this.
_LANGFUSE_ROOT = "langfuse.internal.as_root"
_TRUE = (True, "true")


@dataclass(slots=True)
class Event:
    name: str
    time_ns: int
    attributes: Attributes
    dropped_attributes: int = 0


@dataclass(slots=True)
class Span:
    """Ids are lower-case hex, and `parent_id` is empty on a root. `kind` and `flags` are OTLP's numbers."""

    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    attributes: Attributes = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    is_error: bool = False
    status_message: str = ""
    trace_state: str = ""
    scope: str = ""
    resource: Attributes = field(default_factory=dict)
    kind: int = 0
    flags: int = 0
    # The SDK left out this many to stay within its limits.
    dropped_attributes: int = 0
    dropped_events: int = 0

    @property
    def is_local_root(self) -> bool:
        """A span is the outermost of its process if it has no parent, or if its parent is in another process."""
        if not self.parent_id or (_LANGFUSE_ROOT in self.attributes and self.attributes[_LANGFUSE_ROOT] in _TRUE):
            return True
        # Older SDKs and most backends give no flags. A server or consumer span then stands for a call from outside.
        return bool(self.flags & _PARENT_IS_REMOTE) if self.flags & _REMOTENESS_IS_KNOWN else self.kind in _ENTRY_KINDS


@dataclass(slots=True)
class LogRecord:
    trace_id: str
    span_id: str
    event_name: str = ""
    time_ns: int = 0
    body: Any = None
    attributes: Attributes = field(default_factory=dict)
    scope: str = ""
    dropped_attributes: int = 0


def resources_in(request: OtlpRequest) -> list[tuple[Any, list[tuple[Any, Any]]]]:
    """Lists the message of each resource with those of its scopes, and each scope with its spans or log records."""
    if isinstance(request, TraceRequest):
        return [(group, [(scope, scope.spans) for scope in group.scope_spans]) for group in request.resource_spans]
    return [(group, [(scope, scope.log_records) for scope in group.scope_logs]) for group in request.resource_logs]


def messages_in(request: OtlpRequest) -> Iterator[Any]:
    """Yields the protobuf message of each span or log record."""
    return (message for _, scopes in resources_in(request) for _, messages in scopes for message in messages)


def spans_in(request: TraceRequest) -> Iterator[Span]:
    for by_resource in request.resource_spans:
        resource = read_attributes(by_resource.resource.attributes)
        for by_scope in by_resource.scope_spans:
            scope = by_scope.scope.name
            yield from [read_span(span, scope, resource) for span in by_scope.spans[:]]


def logs_in(request: LogsRequest) -> Iterator[LogRecord]:
    for _, scopes in resources_in(request):
        for by_scope, records in scopes:
            yield from (read_log(record, by_scope.scope.name) for record in records)


def read_span(span: trace_pb2.Span, scope: str, resource: Attributes) -> Span:
    parent_id = span.parent_span_id
    status, events = span.status, span.events
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        # Some SDKs write a missing parent as zeros.
        parent_id.hex() if any(parent_id) else "",
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        read_attributes(span.attributes),
        list(map(_read_event, events[:])) if events else [],
        status.code == _ERROR,
        status.message,
        span.trace_state,
        scope,
        resource,
        span.kind,
        span.flags,
        span.dropped_attributes_count,
        span.dropped_events_count,
    )


def _read_event(event: trace_pb2.Span.Event) -> Event:
    return Event(event.name, event.time_unix_nano, read_attributes(event.attributes), event.dropped_attributes_count)


def read_log(record: logs_pb2.LogRecord, scope: str) -> LogRecord:
    attributes = read_attributes(record.attributes)
    return LogRecord(
        record.trace_id.hex(),
        record.span_id.hex(),
        record.event_name or str(attributes.get("event.name", "")),
        record.time_unix_nano or record.observed_time_unix_nano,
        _read_value(record.body),
        attributes,
        scope,
        record.dropped_attributes_count,
    )


def read_attributes(pairs: Sequence[KeyValue]) -> Attributes:
    # Asking directly for the commonest kinds of value is several times quicker than asking which kind one is.
    return {pair.key: (value := pair.value).string_value or value.int_value or _read_value(value) for pair in pairs[:]}


def _read_value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_read_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return read_attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
