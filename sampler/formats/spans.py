"""Builds OTLP requests from converted spans, and reads the ids and times that the formats share."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, cast

from opentelemetry.proto.trace.v1 import trace_pb2

from judgecore.attributes import write_attributes
from sampler.otlp.from_json import OnBadRecord, valid_text
from sampler.otlp.records import Attributes, Span, TraceRequest

SOURCE_PREFIX = "tracejudge.source."
ORIGINAL_TRACE_ID = f"{SOURCE_PREFIX}trace_id"
ORIGINAL_SPAN_ID = f"{SOURCE_PREFIX}span_id"
# Reading a record raises one of these when a field is missing or has the wrong type.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

SpanRow = dict[str, Any]

_HEX = re.compile(r"[0-9a-fA-F]+")
_KINDS = dict(trace_pb2.Span.SpanKind.items())
_FRACTION = re.compile(r"\.(\d+)")


def explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    return str(error) if type(error) is ValueError else "a field holds the wrong kind of value"


def request_from(rows: Iterable[Any], read: Callable[[Any], Span], on_bad_record: OnBadRecord) -> TraceRequest:
    """Returns a request with a span for each row that `read` can convert, and reports the other rows."""
    request = TraceRequest()
    resource = None
    scopes: dict[str, Any] = {}
    for number, row in enumerate(rows, 1):
        try:
            span = read(row)
            if span.resource != resource:
                by_resource = request.resource_spans.add()
                write_attributes(by_resource.resource.attributes, dict(_plain(span.resource)))
                resource, scopes = span.resource, {}
            if span.scope not in scopes:
                scopes[span.scope] = by_resource.scope_spans.add(scope={"name": span.scope}).spans
            scopes[span.scope].append(_message(span))
        except MALFORMED as error:
            on_bad_record(f"span {number}: {explain(error)}")
    return request


def otlp_id(original: str, digits: int) -> str:
    """Returns the id itself if it is a valid OTLP id, or else a stable hash of it."""
    if not original:
        raise ValueError("an id is empty")
    if len(original) == digits and _HEX.fullmatch(original):
        return original.lower()
    return hashlib.sha256(valid_text(original).encode()).hexdigest()[:digits]


def nanoseconds(time: str) -> int:
    """Reads an ISO 8601 time, as UTC if it names no zone."""
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        raise ValueError(f"{time[:40]!r} is not an ISO 8601 time") from None
    seconds = int(moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC).timestamp())
    fraction = _FRACTION.search(time)
    return seconds * 10**9 + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def span_kind(name: Any) -> int:
    """Returns OTLP's number for a kind such as `server` or `SPAN_KIND_SERVER`, and 0 for anything else."""
    return _KINDS.get(f"SPAN_KIND_{str(name).upper().removeprefix('SPAN_KIND_')}", 0)


def decoded(value: Any) -> Any:
    """Parses a string that holds JSON, and returns any other value unchanged."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _message(span: Span) -> trace_pb2.Span:
    trace_id, span_id = otlp_id(span.trace_id, 32), otlp_id(span.span_id, 16)
    message = trace_pb2.Span(
        trace_id=bytes.fromhex(trace_id),
        span_id=bytes.fromhex(span_id),
        parent_span_id=bytes.fromhex(span.parent_id and otlp_id(span.parent_id, 16)),
        trace_state=span.trace_state,
        name=valid_text(span.name),
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
        kind=cast("trace_pb2.Span.SpanKind.ValueType", span.kind),
        flags=span.flags,
        dropped_attributes_count=span.dropped_attributes,
        dropped_events_count=span.dropped_events,
    )
    attributes = dict(_plain(span.attributes))
    if trace_id != span.trace_id.lower():
        attributes[ORIGINAL_TRACE_ID] = span.trace_id
    if span_id != span.span_id.lower():
        attributes[ORIGINAL_SPAN_ID] = span.span_id
    write_attributes(message.attributes, attributes)
    for event in span.events:
        added = message.events.add(
            name=event.name, time_unix_nano=event.time_ns, dropped_attributes_count=event.dropped_attributes
        )
        write_attributes(added.attributes, dict(_plain(event.attributes)))
    if span.is_error:
        message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
        message.status.message = valid_text(span.status_message)
    return message


def _plain(attributes: Attributes) -> Iterator[tuple[str, Any]]:
    """Structures become JSON text, as SDKs send them: OTLP bounds their depth and has no null."""
    for key, value in attributes.items():
        if isinstance(value, dict) or (isinstance(value, list) and not _all_plain(value)):
            value = json.dumps(value, ensure_ascii=False)
        yield key, valid_text(value) if isinstance(value, str) else value


def _all_plain(items: list[Any]) -> bool:
    return all(item.isascii() if isinstance(item, str) else isinstance(item, int | float) for item in items)
