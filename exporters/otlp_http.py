"""OTLP over HTTP."""

import gzip
from typing import Literal

from exporters.http import Endpoint
from exporters.sink import Refused, SinkDown
from judgecore.settings.export import OtlpReceiver

Signal = Literal["traces", "logs", "metrics"]
_PROTOBUF = "application/x-protobuf"


class TooLarge(Refused):
    """The receiver may take the same items in smaller requests."""


class HttpWire:
    def __init__(self, settings: OtlpReceiver) -> None:
        self._settings = settings
        self._endpoint = Endpoint(settings.endpoint, settings.headers, settings.certificate)

    def export(self, signal: Signal, request: bytes) -> bytes:
        headers = {"content-type": _PROTOBUF}
        if self._settings.compression == "gzip":
            request, headers["content-encoding"] = gzip.compress(request, compresslevel=1), "gzip"
        response = self._endpoint.request("POST", self._path(signal), content=request, headers=headers, expect=(413,))
        if response.status_code == 413:
            raise TooLarge(f"{self._endpoint.origin} does not take a request of {len(request):,} bytes")
        content_type = response.headers.get("content-type", "")
        if content_type.startswith("text/html") and response.content:
            raise SinkDown(f"{self._endpoint.origin} answered with a web page, so `endpoint` is not its OTLP address")
        # Langfuse acknowledges in JSON.
        return response.content if content_type.startswith(_PROTOBUF) else b""

    def _path(self, signal: Signal) -> str:
        if self._settings.path is not None:
            return self._settings.path
        # Backends' own guides give the whole address as often as the base.
        standard = f"/v1/{signal}"
        return "" if self._settings.endpoint.get_secret_value().endswith(standard) else standard
