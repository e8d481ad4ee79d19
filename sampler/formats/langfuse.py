"""Converts Langfuse traces and observations from its downloads, its batch and blob exports, and its API.

An observation becomes the span that Langfuse's SDK would have sent, plus the attributes, resource and scope of the
original span where its metadata kept them.
"""

from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_camel

from sampler.formats.spans import SpanRow, decoded, nanoseconds, request_from
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import Attributes, Span, TraceRequest

_to_camel = lru_cache(maxsize=256)(to_camel)
_KEPT = ("attributes", "resourceAttributes", "scope")
# These are fields of the trace, which newer servers repeat on each observation.
_TRACE_FIELDS = {
    "sessionId": "session.id",
    "userId": "user.id",
    "traceName": "langfuse.trace.name",
    "tags": "langfuse.trace.tags",
    "release": "langfuse.release",
    "version": "langfuse.version",
    "environment": "langfuse.environment",
}


def matches(record: SpanRow) -> bool:
    return isinstance(record.get("observations"), list) or _is_observation(record) or _is_trace(record)


def read(record: SpanRow, on_bad_record: OnBadRecord) -> TraceRequest:
    if _is_observation(record):
        return request_from([record], span, on_bad_record)
    trace = _camel_case(record.get("trace") or record)
    # A list of traces gives only the ids of their observations.
    rows = [row for row in record.get("observations") or trace.get("observations") or () if not isinstance(row, str)]
    if "id" not in trace:
        return request_from(rows, span, on_bad_record)
    roots = [row for row in rows if isinstance(row, dict) and not _camel_case(row).get("parentObservationId")]
    root = None if len(roots) == 1 else _synthetic_root(trace, roots)

    def span_in_trace(row: SpanRow) -> Span:
        made = span({"traceId": trace["id"]} | row)
        if root and row is not root:
            made.parent_id = made.parent_id or root["id"]
        elif not made.parent_id:
            made.attributes = _trace_attributes(trace) | made.attributes
        return made

    needs_root = bool(root and (roots or not rows))
    return request_from([*rows, root] if needs_root else rows, span_in_trace, on_bad_record)


def span(observation: SpanRow) -> Span:
    row = _camel_case(observation)
    kept, metadata = _split_metadata(row.get("metadata"))
    own = {
        "langfuse.observation.type": row["type"].lower(),
        "langfuse.observation.input": row.get("input"),
        "langfuse.observation.output": row.get("output"),
        "langfuse.observation.model.name": row.get("model") or row.get("providedModelName"),
        "langfuse.observation.level": row.get("level"),
        "langfuse.observation.status_message": row.get("statusMessage"),
        "langfuse.observation.prompt.name": row.get("promptName"),
        "langfuse.observation.prompt.version": row.get("promptVersion"),
        **{name: row.get(field) for field, name in _TRACE_FIELDS.items()},
        **{f"langfuse.observation.metadata.{key}": value for key, value in metadata.items()},
    }
    start_ns = nanoseconds(row["startTime"])
    return Span(
        trace_id=row["traceId"],
        span_id=row["id"],
        parent_id=row.get("parentObservationId") or "",
        name=row.get("name") or "",
        start_ns=start_ns,
        end_ns=nanoseconds(row["endTime"]) if row.get("endTime") else start_ns,
        attributes=kept["attributes"] | _without_empty(own),
        is_error=row.get("level") == "ERROR",
        status_message=row.get("statusMessage") or "",
        scope=kept["scope"].get("name") or "",
        resource=kept["resourceAttributes"],
    )


def _is_observation(record: SpanRow) -> bool:
    keys = record.keys()
    return {"id", "type"} <= keys and ({"traceId", "startTime"} <= keys or {"trace_id", "start_time"} <= keys)


def _is_trace(record: SpanRow) -> bool:
    keys = record.keys()
    return {"id", "timestamp", "input", "output"} <= keys and ("sessionId" in keys or "session_id" in keys)


def _synthetic_root(trace: SpanRow, children: list[SpanRow]) -> SpanRow:
    """Before Langfuse took OpenTelemetry, the trace itself was the root, and held the request and the answer."""
    ends = [end for row in children if (end := _camel_case(row).get("endTime"))]
    return {
        "id": f"t-{trace['id']}",
        "type": "SPAN",
        "name": trace.get("name"),
        "startTime": trace["timestamp"],
        "endTime": max(ends, default=None),
        "input": _trace_text(trace.get("input")),
        "output": _trace_text(trace.get("output")),
    }


def _trace_attributes(trace: SpanRow) -> Attributes:
    _, metadata = _split_metadata(trace.get("metadata"))
    return _without_empty(
        {name: trace.get(field) for field, name in _TRACE_FIELDS.items()}
        | {f"langfuse.trace.{side}": _trace_text(trace.get(side)) for side in ("input", "output")}
        | {f"langfuse.trace.metadata.{key}": value for key, value in metadata.items()}
        | {"langfuse.trace.name": trace.get("name")}
    )


def _trace_text(value: Any) -> Any:
    """Downloads encode a trace's input and output as JSON once more than an observation's."""
    return decoded(value) if isinstance(value, str) and value.startswith('"') else value


def _split_metadata(given: Any) -> tuple[dict[str, Attributes], Attributes]:
    """Separates what was kept of the original span from the user's entries. Newer servers flatten keys with dots."""
    metadata = decoded(given)
    kept: dict[str, Attributes] = {name: {} for name in _KEPT}
    rest = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        group, _, name = key.partition(".")
        if group in kept and name:
            kept[group][name] = value
        elif group in kept and isinstance(entries := decoded(value), dict):
            kept[group] |= entries
        else:
            rest[key] = value
    return kept, rest


def _without_empty(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value not in (None, "", [])}


def _camel_case(row: SpanRow) -> SpanRow:
    """Blob storage exports use the database's own column names."""
    is_snake_case = "start_time" in row or "session_id" in row
    return {_to_camel(key): value for key, value in row.items()} if is_snake_case else row
