"""Cuts binary OTLP files into records, and works out whether each holds spans or logs, since the file does not say."""

from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

from sampler.files.json_text import MAX_RECORD_BYTES
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.from_protobuf import decode
from sampler.otlp.records import LogsRequest, OtlpRequest, TraceRequest, messages_in

# This protobuf tag (field 1, length-delimited) starts each resource in either kind of request.
RESOURCE_TAG = b"\n"


def framed_records(stream: BufferedReader, on_bad_record: OnBadRecord) -> Iterator[tuple[str, bytes]]:
    """The Collector's file exporter puts each record's length before it, in four bytes, big-endian."""
    offset = 0
    while header := stream.read(4):
        body = _read_body(stream, int.from_bytes(header) if len(header) == 4 else 1, offset, on_bad_record)
        if body is None:
            return
        yield f"byte {offset}", body
        offset += 4 + len(body)


def resource_records(stream: BufferedReader, on_bad_record: OnBadRecord) -> Iterator[tuple[str, bytes]]:
    """Yields each resource of a file of unframed requests. An encoded resource is a valid request by itself."""
    offset = 0
    while header := stream.read(2):
        if header[:1] != RESOURCE_TAG:
            on_bad_record(f"byte {offset}: not OTLP protobuf; nothing after it can be read")
            return
        while header[-1] & 0x80 and len(header) < 6 and (more := stream.read(1)):
            header += more
        size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[1:]))
        body = _read_body(stream, size, offset, on_bad_record)
        if body is None:
            return
        yield f"byte {offset}", header + body
        offset += len(header) + size


def requests_in_protobuf(body: bytes, on_bad_record: OnBadRecord) -> Iterator[OtlpRequest]:
    """Yields nothing for metrics, or for logs that belong to no trace."""
    is_damaged = False
    try:
        traces = decode(TraceRequest, body)
        if any(len(span.trace_id) == 16 and len(span.span_id) == 8 for span in messages_in(traces)):
            yield traces
            return
    except ValueError:
        is_damaged = True
    with suppress(ValueError):
        logs = decode(LogsRequest, body)
        if any(len(record.trace_id) == 16 for record in messages_in(logs)):
            yield logs
        is_damaged = False
    if is_damaged:
        on_bad_record("not valid OTLP protobuf for traces or logs")


def _read_body(stream: BufferedReader, size: int, offset: int, on_bad_record: OnBadRecord) -> bytes | None:
    if size > MAX_RECORD_BYTES:
        problem = f"a record claims more than {MAX_RECORD_BYTES >> 20} MiB; nothing after it is read"
    elif len(body := stream.read(size)) < size:
        problem = "the file ends inside a record, so it was probably cut short"
    else:
        return body
    on_bad_record(f"byte {offset}: {problem}")
    return None
