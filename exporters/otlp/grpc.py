"""Sends an OTLP request over gRPC, and turns a failure into one of the errors in `sink.py`."""

import re
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from exporters.delivery.batch_limit import TIMEOUT_SECONDS
from exporters.otlp.http import OtlpSignal
from exporters.sink import AmbiguousFailure, NotServed, Refused, RequestTooLarge, RequestUnfinished, SinkDown
from judgecore.settings.export import OtlpReceiver
from judgecore.settings.fields import origin

_METHODS: dict[OtlpSignal, str] = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
# Phoenix and Tempo signal overload with the code that gRPC uses for its size limit, so only the words tell them
# apart. These are the words of gRPC's C and Go, Java, and Rust servers.
_TOO_LARGE = re.compile("larger than max|exceeds maximum size|message length too large")
_SMALLER_MAY_PASS = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.RESOURCE_EXHAUSTED)
_AMBIGUOUS = (
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
)
# The outbox paces retries; gRPC's own wait would grow to two minutes.
_OPTIONS = [("grpc.max_reconnect_backoff_ms", 2000)]


class GrpcSender:
    def __init__(self, settings: OtlpReceiver) -> None:
        self._origin = origin(settings.endpoint)
        self._metadata = tuple((name.lower(), value.get_secret_value()) for name, value in settings.headers.items())
        address = urlsplit(self._origin)
        target = address.netloc if address.port else f"{address.netloc}:{settings.port}"
        compression = grpc.Compression.Gzip if settings.compression == "gzip" else None
        if address.scheme == "https":
            authorities = settings.certificate.read_bytes() if settings.certificate else None
            credentials = grpc.ssl_channel_credentials(authorities)
            self._channel = grpc.secure_channel(target, credentials, _OPTIONS, compression)
        else:
            self._channel = grpc.insecure_channel(target, _OPTIONS, compression)

    def export(self, signal: OtlpSignal, request: bytes) -> bytes:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHODS[signal])
        try:
            return call(request, timeout=TIMEOUT_SECONDS, metadata=self._metadata)
        except grpc.RpcError as error:
            details = error.details() or ""
            answer = f"{self._origin} gave {error.code().name}: {details[:200]!r}"
            if _TOO_LARGE.search(details):
                raise RequestTooLarge(answer) from None
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise Refused(answer) from None
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise NotServed(answer) from None
            wait = _retry_after(error)
            if error.code() in _SMALLER_MAY_PASS and not wait:
                raise RequestUnfinished(answer) from None
            raise (
                AmbiguousFailure(answer) if error.code() in _AMBIGUOUS and not wait else SinkDown(answer, wait)
            ) from None


def _retry_after(error: grpc.RpcError) -> float | None:
    retry = RetryInfo()
    for entry in error.trailing_metadata() or ():
        details = Status.FromString(entry.value).details if entry.key == "grpc-status-details-bin" else ()
        if any(detail.Unpack(retry) for detail in details):
            return float(retry.retry_delay.ToTimedelta().total_seconds())
    return None
