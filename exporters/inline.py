"""In-line mode: forwards the application's spans, with verdicts written onto the span that was judged."""

from collections.abc import Sequence
from contextlib import suppress

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import Connection

from exporters.attributes import inline_attributes
from exporters.delivery.batch_limit import MOST_BATCH_BYTES
from exporters.otlp import splitting
from exporters.otlp.transport import OtlpSignalSink
from exporters.sink import NotServed, PartlyDropped
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.attributes import write_attributes
from judgecore.compression import zstd
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues import inline_buffer, outbox

_ROUND_TRACES = 500
_ROUND_BYTES = 16 * 2**20


def release_due(database: Database, settings: Settings, now: float) -> int:
    """Moves the traces that are decided, judged or past their deadline to the outbox, and returns how many."""
    return release_round(database, [sink.name for sink in settings.inline_sinks], now, due_by=now)


def release_round(database: Database, sink_names: Sequence[str], now: float, due_by: float) -> int:
    with database.read() as connection:
        if not inline_buffer.any_due(connection, due_by):
            return 0
    with database.write() as connection:
        due = inline_buffer.take_due(connection, due_by, _ROUND_TRACES, _ROUND_BYTES)
        _queue(connection, sink_names, due, now)
    return len(due)


def _queue(
    connection: Connection, sink_names: Sequence[str], due: dict[str, list[inline_buffer.InlineItem]], now: float
) -> None:
    traces, late_verdicts = [], []
    for trace_id, held in due.items():
        payloads, placed = [item.body for item in held if item.kind == "verdict"], set()
        for body in _joined([item.body for item in held if item.kind == "spans"]):
            if payloads:
                body, written = _with_verdicts(body, payloads)
                placed.update(written)
            traces.append(outbox.OutboxItem(body, trace_id))
        # These verdicts' spans were forwarded at an earlier deadline, so the verdicts follow as child spans.
        late_verdicts += [outbox.OutboxItem(payload, trace_id) for payload in payloads if payload not in placed]
    outbox.add(connection, [outbox.queue_name("forward", name) for name in sink_names], traces, now)
    outbox.add(connection, [outbox.queue_name("export", name) for name in sink_names], late_verdicts, now)


def _joined(fragments: list[bytes]) -> list[bytes]:
    """Joins a trace's fragments up to the size of a batch. Zstandard frames and protobuf messages both concatenate."""
    if len(fragments) == 1:
        return fragments
    groups: list[list[bytes]] = []
    room = -1
    for fragment in fragments:
        if (size := _unpacked_size(fragment)) > room:
            groups.append([])
            room = MOST_BATCH_BYTES
        groups[-1].append(fragment)
        room -= size
    return [b"".join(group) for group in groups]


def _unpacked_size(frames: bytes) -> int:
    """Reads the sizes from the frames' headers. A damaged frame fails later, when it is sent, and holds up no other."""
    size, rest = 0, memoryview(frames)
    with suppress(zstd.ZstdError):
        while rest:
            size += zstd.get_frame_info(rest).decompressed_size or 0
            rest = rest[zstd.get_frame_size(rest) :]
    return size


def _with_verdicts(body: bytes, payloads: list[bytes]) -> tuple[bytes, list[bytes]]:
    """Returns the spans with the verdicts written onto them, and the payloads of the verdicts that found their span."""
    request = _read_spans(body)
    spans = [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]
    written = []
    for payload, verdict in zip(payloads, read_verdicts(payloads), strict=True):
        span_id = bytes.fromhex(verdict.span.span_id)
        for span in (span for span in spans if span.span_id == span_id):
            write_attributes(span.attributes, inline_attributes(verdict, {pair.key for pair in span.attributes}))
            written.append(payload)
    return _compress(request.SerializeToString()), written


def _read_spans(payload: bytes) -> ExportTraceServiceRequest:
    return ExportTraceServiceRequest.FromString(zstd.decompress(payload))


def _compress(request: bytes) -> bytes:
    return zstd.compress(request, level=-1)


class SpanForwarder(OtlpSignalSink):
    batch_size = 200
    signal = "traces"

    def send(self, payloads: Sequence[bytes]) -> None:
        self._transport.send(self.signal, b"".join(map(zstd.decompress, payloads)))

    def size(self, payload: bytes) -> int:
        return _unpacked_size(payload)

    def split(self, payload: bytes) -> list[bytes]:
        return [_compress(part) for part in splitting.split(_read_spans(payload), self.limit.bytes)]

    def cut(self, payload: bytes) -> bytes | None:
        shorter = splitting.cut(_read_spans(payload))
        return shorter and _compress(shorter)


class LogForwarder(OtlpSignalSink):
    batch_size = 200
    signal = "logs"

    def send(self, payloads: Sequence[bytes]) -> None:
        # A backend that accepts only traces would have rejected these logs anyway, so they must not pile up.
        try:
            self._transport.send(self.signal, b"".join(payloads))
        except NotServed as error:
            raise PartlyDropped(f"{error}, so logs are not forwarded", len(payloads)) from None

    def split(self, payload: bytes) -> list[bytes]:
        return splitting.split(ExportLogsServiceRequest.FromString(payload), self.limit.bytes)

    def cut(self, payload: bytes) -> bytes | None:
        return splitting.cut(ExportLogsServiceRequest.FromString(payload))
