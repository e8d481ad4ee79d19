"""In-line mode: forwards the application's spans, with verdicts written onto the span that was judged."""

from collections.abc import Sequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import Connection

from exporters.attributes import inline_attributes
from exporters.otlp_transport import OtlpTransport
from exporters.sink import Dropped, NotServed
from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.attributes import write_attributes
from judgecore.compression import zstd
from judgecore.settings import Settings
from judgecore.settings.export import OtlpSink
from judgecore.store import holds, outbox
from judgecore.store.database import Database

_ROUND_TRACES = 500
_ROUND_BYTES = 16 * 2**20


def release_due(database: Database, settings: Settings, now: float) -> int:
    """Moves the traces that are decided, judged or past their deadline to the outbox, and returns how many."""
    with database.read() as connection:
        if not holds.any_due(connection, now):
            return 0
    with database.write() as connection:
        due = holds.take_due(connection, now, _ROUND_TRACES, _ROUND_BYTES)
        _queue(connection, settings.inline_sinks, due, now)
    return len(due)


def _queue(connection: Connection, sinks: list[OtlpSink], due: dict[str, list[holds.Held]], now: float) -> None:
    traces, homeless = [], []
    for trace_id, held in due.items():
        # Both Zstandard frames and serialized protobuf messages merge by concatenation.
        body = b"".join(item.body for item in held if item.kind == "spans")
        if payloads := [item.body for item in held if item.kind == "verdict"]:
            body, left = _with_verdicts(body, payloads)
            homeless += [outbox.Item(payload, trace_id) for payload in left]
        traces.append(outbox.Item(body, trace_id))
    outbox.add(connection, [outbox.queue_name("forward", sink.name) for sink in sinks], traces, now)
    outbox.add(connection, [outbox.queue_name("export", sink.name) for sink in sinks], homeless, now)


def _with_verdicts(body: bytes, payloads: list[bytes]) -> tuple[bytes, list[bytes]]:
    """Also returns the verdicts whose span went on at an earlier deadline. They follow as child spans."""
    request = ExportTraceServiceRequest.FromString(zstd.decompress(body))
    spans = [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]
    left = []
    for payload, verdict in zip(payloads, read_verdicts(payloads), strict=True):
        span_id = bytes.fromhex(verdict.span.span_id)
        copies = [span for span in spans if span.span_id == span_id]
        for span in copies:
            write_attributes(span.attributes, inline_attributes(verdict, {pair.key for pair in span.attributes}))
        if not copies:
            left.append(payload)
    return zstd.compress(request.SerializeToString(), level=-1), left


class SpanForwarder:
    batch_size = 200

    def __init__(self, settings: OtlpSink) -> None:
        self._transport = OtlpTransport(settings)

    def send(self, payloads: Sequence[bytes]) -> None:
        self._transport.send_traces(b"".join(map(zstd.decompress, payloads)))

    def check(self) -> str:
        return self._transport.check()


class LogForwarder:
    # Each item is a whole request, as large as the application's exporter saw fit.
    batch_size = 4

    def __init__(self, settings: OtlpSink) -> None:
        self._transport = OtlpTransport(settings)

    def send(self, payloads: Sequence[bytes]) -> None:
        # A backend for traces alone would have turned the application's logs away too, and must not make them pile up.
        try:
            self._transport.send("logs", b"".join(payloads))
        except NotServed as error:
            raise Dropped(f"{error}, so logs are not forwarded", len(payloads)) from None

    def check(self) -> str:
        return self._transport.check("logs")
