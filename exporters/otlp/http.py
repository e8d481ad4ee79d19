"""Sends an OTLP request over HTTP."""

import gzip
import re
from typing import Literal

from pydantic import SecretStr

from exporters.http import Endpoint
from exporters.sink import NotServed, SinkDown
from judgecore.settings.export import OtlpReceiver

OtlpSignal = Literal["traces", "logs", "metrics"]
_PROTOBUF = "application/x-protobuf"


class HttpSender:
    def __init__(self, settings: OtlpReceiver) -> None:
        self._compress = settings.compression == "gzip"
        # Backends' guides often give one signal's full URL in place of the base URL, so both are accepted.
        url = settings.endpoint.get_secret_value()
        base = re.sub(r"/v1/(traces|logs)/?$", "", url)
        self._endpoint = Endpoint(SecretStr(base), settings.headers, settings.certificate)
        own_signal = "logs" if settings.type == "otlp_logs" else "traces"
        self._paths = {} if settings.path is None else {own_signal: url.removeprefix(base) + settings.path}

    def export(self, signal: OtlpSignal, request: bytes) -> bytes:
        headers = {"content-type": _PROTOBUF}
        if self._compress:
            request, headers["content-encoding"] = gzip.compress(request, compresslevel=1), "gzip"
        path = self._paths.get(signal, f"/v1/{signal}")
        response = self._endpoint.request("POST", path, content=request, headers=headers, expect=(404, 405))
        if response.status_code in (404, 405):
            raise NotServed(f"{self._endpoint.origin} takes no OTLP {signal} there: it answered {response.status_code}")
        content_type = response.headers.get("content-type", "")
        if content_type.startswith("text/html") and response.content:
            raise SinkDown(f"{self._endpoint.origin} answered with a web page, so `endpoint` is not its OTLP address")
        # Langfuse acknowledges in JSON.
        return response.content if content_type.startswith(_PROTOBUF) else b""
