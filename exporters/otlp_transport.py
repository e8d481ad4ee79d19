"""Acknowledged delivery of OTLP requests. The SDK's exporters would retry by themselves, then drop the data."""

import logging
from typing import Protocol

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from exporters.otlp_http import HttpWire, Signal, TooLarge
from exporters.sink import Dropped, Refused, SinkDown
from judgecore.settings.export import OtlpReceiver
from judgecore.settings.fields import origin

log = logging.getLogger(__name__)
# Valid for every signal. It has a resource because MLflow refuses a request that is quite empty.
_NO_ITEMS = ExportTraceServiceRequest(resource_spans=[ResourceSpans()]).SerializeToString()


class _Wire(Protocol):
    def export(self, signal: Signal, request: bytes) -> bytes:
        """Returns the serialized export response."""


class OtlpTransport:
    """Each method returns once the receiver has taken all that was sent, or raises SinkDown, Refused or Dropped."""

    def __init__(self, settings: OtlpReceiver) -> None:
        self._origin = origin(settings.endpoint)
        self._protocol = settings.protocol
        if settings.protocol == "grpc":
            from exporters.otlp_grpc import GrpcWire

            self._wire: _Wire = GrpcWire(settings)
        else:
            self._wire = HttpWire(settings)

    def send_traces(self, serialized_request: bytes) -> None:
        """A request that the receiver finds too large goes again in halves, down to single spans."""
        losses: list[Dropped] = []
        parts = [serialized_request]
        while parts:
            part = parts.pop()
            try:
                self.send("traces", part)
            except Dropped as loss:
                losses.append(loss)
            except TooLarge as error:
                if halves := _halves(part):
                    parts += reversed(halves)
                elif part is serialized_request:
                    raise
                else:
                    # A refusal would have the spans beside it sent again at every retry.
                    losses.append(Dropped(f"A span was dropped: {error}", 1))
        if losses:
            raise Dropped(str(losses[0]), sum(loss.items for loss in losses))

    def send(self, signal: Signal, serialized_request: bytes) -> None:
        response = self._wire.export(signal, serialized_request)
        try:
            # The responses of all three signals have the same fields.
            partial = ExportTraceServiceResponse.FromString(response).partial_success
        except DecodeError:
            raise SinkDown(f"{self._origin} did not answer in OTLP") from None
        message = partial.error_message[:200]
        if rejected := partial.rejected_spans:
            raise Dropped(f"{self._origin} rejected {rejected} of the items sent: {message!r}", rejected)
        if message:
            log.warning("%s took everything, but warns: %r", self._origin, message)

    def check(self, signal: Signal = "traces") -> str:
        try:
            self.send(signal, _NO_ITEMS)
        except (Refused, Dropped) as error:
            raise SinkDown(str(error)) from None
        return f"{self._origin} takes OTLP {signal} over {self._protocol}"


def _halves(serialized_request: bytes) -> list[bytes]:
    """Empty if the request holds a single span."""
    whole = ExportTraceServiceRequest.FromString(serialized_request)
    total = sum(len(scope.spans) for resource in whole.resource_spans for scope in resource.scope_spans)
    if total < 2:
        return []
    return [_slice(serialized_request, 0, total // 2), _slice(serialized_request, total // 2, total)]


def _slice(serialized_request: bytes, start: int, stop: int) -> bytes:
    request = ExportTraceServiceRequest.FromString(serialized_request)
    part = ExportTraceServiceRequest()
    seen = 0
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            first, last = max(start - seen, 0), max(stop - seen, 0)
            seen += len(scope.spans)
            del scope.spans[last:]
            del scope.spans[:first]
        if any(scope.spans for scope in resource.scope_spans):
            part.resource_spans.append(resource)
    return part.SerializeToString()
