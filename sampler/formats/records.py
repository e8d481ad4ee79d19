"""Tells which format a parsed JSON record is in, and converts it."""

from collections.abc import Iterator
from typing import Any

from sampler.formats import clickhouse, jaeger, langfuse, mlflow, phoenix
from sampler.formats.spans import MALFORMED, SpanRow, explain
from sampler.otlp.from_json import OnBadRecord, logs_request, trace_request
from sampler.otlp.records import OtlpRequest

_FORMATS = (jaeger, clickhouse, mlflow, langfuse, phoenix)
# APIs and recorders put a record, or a list of records, under these keys.
ENVELOPES = ("data", "result", "trace", "traces")
_MAX_ENVELOPES = 4
_KNOWN = "OTLP (JSON or protobuf) or an export of Jaeger, Tempo, Langfuse, MLflow, Phoenix or ClickHouse"


def requests_in(record: Any, on_bad_record: OnBadRecord, depth: int = 0) -> Iterator[OtlpRequest]:
    if not isinstance(record, dict):
        on_bad_record(f"expected a JSON object in {_KNOWN}")
        return
    try:
        requests = _convert(record, on_bad_record)
    except MALFORMED as error:
        on_bad_record(explain(error))
        return
    key = next((key for key in ENVELOPES if isinstance(record.get(key), dict | list)), None)
    if requests is not None:
        yield from requests
    elif not key or depth == _MAX_ENVELOPES:
        on_bad_record(_why_unknown(record))
    elif isinstance(record[key], dict):
        yield from requests_in(record[key], on_bad_record, depth + 1)
    else:
        for index, item in enumerate(record[key]):
            yield from requests_in(item, at_place(f"{key}[{index}]", on_bad_record), depth + 1)


def at_place(place: str, on_bad_record: OnBadRecord) -> OnBadRecord:
    return lambda cause: on_bad_record(f"{place}: {cause}")


def _convert(record: SpanRow, on_bad_record: OnBadRecord) -> list[OtlpRequest] | None:
    requests: list[OtlpRequest] = []
    if "resourceSpans" in record or "resource_spans" in record:
        requests.append(trace_request(record, on_bad_record))
    if "resourceLogs" in record or "resource_logs" in record:
        requests.append(logs_request(record, on_bad_record))
    # This is Tempo's name for resourceSpans.
    if "batches" in record:
        requests.append(trace_request({"resourceSpans": record["batches"]}, on_bad_record))
    # The Collector's file exporter writes every signal to the same file, and an empty request is `{}`.
    if requests or not record or "resourceMetrics" in record or "resourceProfiles" in record:
        return requests
    return next(([form.read(record, on_bad_record)] for form in _FORMATS if form.matches(record)), None)


def _why_unknown(record: SpanRow) -> str:
    if record.keys() & {"spans", "span_id", "spanId", "context", "spanContext", "attributes"}:
        return (
            "this is a dump of span objects in a layout of its own, where ids, times and status have no fixed meaning. "
            "Export them as OTLP instead: use the Collector's file exporter, or send them to `tracejudge serve`"
        )
    keys = ", ".join(repr(key[:30]) for key in list(record)[:5])
    return f"an object with the keys {keys} is not {_KNOWN}"
