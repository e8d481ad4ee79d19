"""Delivers OTLP requests and checks the response. The SDK's exporters are not used, as they drop data after retries."""

import logging

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from exporters.otlp.http import HttpSender, OtlpSignal
from exporters.sink import PartlyDropped, Refused, Sink, SinkDown
from judgecore.settings.export import OtlpReceiver
from judgecore.settings.fields import origin

log = logging.getLogger(__name__)
# This request is valid for every signal. It has a resource because MLflow refuses an entirely empty one.
_NO_ITEMS = ExportTraceServiceRequest(resource_spans=[ResourceSpans()]).SerializeToString()


class OtlpTransport:
    """Each method returns once the receiver has taken all that was sent, or raises SinkDown, Refused or Dropped."""

    def __init__(self, settings: OtlpReceiver) -> None:
        self._origin = origin(settings.endpoint)
        self._protocol = settings.protocol
        if settings.protocol == "grpc":
            from exporters.otlp.grpc import GrpcSender

            self._export = GrpcSender(settings).export
        else:
            self._export = HttpSender(settings).export

    def send(self, signal: OtlpSignal, serialized_request: bytes) -> None:
        response = self._export(signal, serialized_request)
        try:
            # The responses of all three signals have the same fields.
            partial = ExportTraceServiceResponse.FromString(response).partial_success
        except DecodeError:
            raise SinkDown(f"{self._origin} did not answer in OTLP") from None
        message = partial.error_message[:200]
        if rejected := partial.rejected_spans:
            raise PartlyDropped(f"{self._origin} rejected {rejected} of the items sent: {message!r}", rejected)
        if message:
            log.warning("%s took everything, but warns: %r", self._origin, message)

    def check(self, signal: OtlpSignal = "traces") -> str:
        try:
            self.send(signal, _NO_ITEMS)
        except (Refused, PartlyDropped) as error:
            raise SinkDown(str(error)) from None
        return f"{self._origin} takes OTLP {signal} over {self._protocol}"


class OtlpSignalSink(Sink):
    """The base of the sinks that send one OTLP signal."""

    signal: OtlpSignal

    def __init__(self, settings: OtlpReceiver) -> None:
        self._transport = OtlpTransport(settings)

    def check(self) -> str:
        return self._transport.check(self.signal)
