"""Converts a row of the `otel_traces` table, which the Collector's ClickHouse exporter fills."""

from sampler.formats.spans import SpanRow, nanoseconds, request_from, span_kind
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import Event, Span, TraceRequest


def matches(record: SpanRow) -> bool:
    return "TraceId" in record and "SpanName" in record


def read(row: SpanRow, on_bad_record: OnBadRecord) -> TraceRequest:
    return request_from([row], _span, on_bad_record)


def _span(row: SpanRow) -> Span:
    start_ns = nanoseconds(row["Timestamp"])
    return Span(
        trace_id=row["TraceId"],
        span_id=row["SpanId"],
        parent_id=row.get("ParentSpanId") or "",
        name=row["SpanName"],
        start_ns=start_ns,
        end_ns=start_ns + int(row.get("Duration") or 0),
        attributes=dict(row.get("SpanAttributes") or {}),
        events=_events(row, start_ns),
        is_error=str(row.get("StatusCode")).upper().endswith("ERROR"),
        status_message=row.get("StatusMessage") or "",
        trace_state=row.get("TraceState") or "",
        kind=span_kind(row.get("SpanKind")),
        scope=row.get("ScopeName") or "",
        resource={"service.name": row.get("ServiceName")} | dict(row.get("ResourceAttributes") or {}),
    )


def _events(row: SpanRow, start_ns: int) -> list[Event]:
    """A nested column comes as one list of objects, or flattened into a list for each field."""
    if "Events" in row:
        return [Event(event["Name"], nanoseconds(event["Timestamp"]), event["Attributes"]) for event in row["Events"]]
    names, times = row.get("Events.Name") or [], row.get("Events.Timestamp")
    # Scripts that dump rows often write this list as Python prints it. The events are in order without it.
    times_ns = map(nanoseconds, times) if isinstance(times, list) else [start_ns] * len(names)
    return list(map(Event, names, times_ns, row.get("Events.Attributes") or [{}] * len(names)))
