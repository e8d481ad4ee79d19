"""Converts an MLflow trace: `Trace.to_json()` of MLflow 2 or 3, a row of `search_traces`, or the server's reply."""

from dataclasses import replace
from typing import Any

from sampler.formats.spans import SpanRow, decoded, request_from
from sampler.otlp.from_json import OnBadRecord, read_id, trace_request
from sampler.otlp.records import Event, Span, TraceRequest, spans_in

_STANDARD_NAMES = {"mlflow.trace.session": "session.id", "mlflow.trace.user": "user.id"}


def matches(record: SpanRow) -> bool:
    spans = _spans(record)
    if not isinstance(spans, list):
        return False
    attributes = spans[0].get("attributes") if spans and isinstance(spans[0], dict) else None
    has_info = "trace_info" in record or ("info" in record and "data" in record)
    return has_info or (isinstance(attributes, dict) and "mlflow.traceRequestId" in attributes)


def read(trace: SpanRow, on_bad_record: OnBadRecord) -> TraceRequest:
    info = trace.get("trace_info") or trace.get("info") or trace
    metadata = info.get("trace_metadata") or info.get("request_metadata") or {}
    # The user's own tags and metadata belong to the whole trace, and may name its segments.
    labels = {
        _STANDARD_NAMES.get(key, key): value
        for key, value in (metadata | (info.get("tags") or {})).items()
        if key in _STANDARD_NAMES or not key.startswith("mlflow.")
    }

    def labelled(span: Span) -> Span:
        return span if span.parent_id else replace(span, attributes=labels | span.attributes)

    if "trace_info" in trace:
        request = trace_request({"resourceSpans": [{"scopeSpans": [{"spans": trace["spans"]}]}]}, on_bad_record)
        return request_from(spans_in(request), labelled, on_bad_record)
    return request_from(_spans(trace), lambda row: labelled(_span(row)), on_bad_record)


def _spans(trace: SpanRow) -> Any:
    data = trace.get("data")
    return (data if isinstance(data, dict) else trace).get("spans")


def _span(row: SpanRow) -> Span:
    # MLflow 2 has hex ids under `context`, and shorter names for the rest.
    ids = row.get("context") or row
    parent_id = row.get("parent_span_id") or row.get("parent_id")
    status = row.get("status") or {"code": row.get("status_code"), "message": row.get("status_message")}
    start_ns = int(row.get("start_time_unix_nano") or row["start_time"])
    # Every value is JSON-encoded. MLflow's own keys stay so, as they do when it exports OTLP.
    attributes = {
        key: value if key.startswith("mlflow.") else decoded(value)
        for key, value in (row.get("attributes") or {}).items()
    }
    return Span(
        trace_id=_id(ids["trace_id"], 16),
        span_id=_id(ids["span_id"], 8),
        parent_id=_id(parent_id, 8) if parent_id else "",
        name=row["name"],
        start_ns=start_ns,
        end_ns=int(row.get("end_time_unix_nano") or row.get("end_time") or start_ns),
        attributes=attributes,
        events=[_event(event) for event in row.get("events") or ()],
        is_error=str(status.get("code")).endswith("ERROR"),
        status_message=status.get("message") or "",
    )


def _event(row: SpanRow) -> Event:
    return Event(row["name"], int(row.get("time_unix_nano") or row.get("timestamp") or 0), row.get("attributes") or {})


def _id(text: str, size: int) -> str:
    try:
        return read_id(text.removeprefix("tr-").removeprefix("0x") if text[-1:] != "=" else text, size).hex()
    except ValueError:
        return text
