"""Converts a trace as Jaeger's UI downloads it and its /api/traces returns it."""

from functools import partial
from typing import Any

from sampler.formats.spans import SpanRow, request_from, span_kind
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import Attributes, Event, Span, TraceRequest


def matches(record: SpanRow) -> bool:
    return "traceID" in record and isinstance(record.get("spans"), list)


def read(trace: SpanRow, on_bad_record: OnBadRecord) -> TraceRequest:
    resources = {key: _resource(process) for key, process in (trace.get("processes") or {}).items()}
    return request_from(trace["spans"], partial(_span, resources), on_bad_record)


def _span(resources: dict[str, Attributes], row: SpanRow) -> Span:
    tags = _tags(row.get("tags"))
    start_ns = int(row["startTime"]) * 1000
    failed = str(tags.pop("error", "")).lower() == "true"
    return Span(
        # Jaeger drops leading zeros.
        trace_id=row["traceID"].zfill(32),
        span_id=row["spanID"].zfill(16),
        parent_id=_parent_id(row),
        name=row.get("operationName") or "",
        start_ns=start_ns,
        end_ns=start_ns + int(row.get("duration") or 0) * 1000,
        events=[_event(log) for log in row.get("logs") or ()],
        is_error=tags.pop("otel.status_code", None) == "ERROR" or failed,
        status_message=tags.pop("otel.status_description", ""),
        trace_state=tags.pop("w3c.tracestate", ""),
        scope=tags.pop("otel.scope.name", "") or tags.pop("otel.library.name", ""),
        kind=span_kind(tags.get("span.kind")),
        dropped_attributes=int(tags.pop("otel.dropped_attributes_count", 0)),
        dropped_events=int(tags.pop("otel.dropped_events_count", 0)),
        attributes=tags,
        resource=_resource(row["process"]) if row.get("process") else resources.get(row.get("processID", ""), {}),
    )


def _parent_id(row: SpanRow) -> str:
    """Links are references too. A parent is in the same trace, and CHILD_OF comes before FOLLOWS_FROM."""
    references = [reference for reference in row.get("references") or () if reference["traceID"] == row["traceID"]]
    references.sort(key=lambda reference: reference["refType"] != "CHILD_OF")
    parent_id: str = references[0]["spanID"] if references else row.get("parentSpanID") or ""
    return parent_id and parent_id.zfill(16)


def _event(log: SpanRow) -> Event:
    fields = _tags(log.get("fields"))
    return Event(str(fields.pop("event", "")), int(log["timestamp"]) * 1000, fields)


def _resource(process: SpanRow) -> Attributes:
    return _tags(process.get("tags")) | {"service.name": process.get("serviceName")}


def _tags(tags: Any) -> Attributes:
    return {tag["key"]: tag.get("value") for tag in tags or ()}
