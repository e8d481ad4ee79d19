"""Converts a span as Phoenix's /v1/projects/{project}/spans returns it."""

from sampler.formats.spans import SpanRow, nanoseconds, request_from
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import Event, Span, TraceRequest


def matches(record: SpanRow) -> bool:
    return {"context", "span_kind", "status_code"} <= record.keys()


def read(row: SpanRow, on_bad_record: OnBadRecord) -> TraceRequest:
    return request_from([row], span, on_bad_record)


def span(row: SpanRow) -> Span:
    attributes = dict(row.get("attributes") or {})
    # Phoenix says UNKNOWN for any span that came without a kind.
    if row["span_kind"] != "UNKNOWN":
        attributes["openinference.span.kind"] = row["span_kind"]
    return Span(
        trace_id=row["context"]["trace_id"],
        span_id=row["context"]["span_id"],
        parent_id=row.get("parent_id") or "",
        name=row["name"],
        start_ns=nanoseconds(row["start_time"]),
        end_ns=nanoseconds(row["end_time"]),
        attributes=attributes,
        events=[
            Event(event["name"], nanoseconds(event["timestamp"]), event.get("attributes") or {})
            for event in row.get("events") or ()
        ],
        is_error=row["status_code"] == "ERROR",
        status_message=row.get("status_message") or "",
    )
