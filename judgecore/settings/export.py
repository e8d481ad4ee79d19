"""The `export` section: where verdicts go."""

import os
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import SecretStr

from judgecore.documents import NamedPath
from judgecore.settings.fields import Url
from judgecore.settings.sinks import SinkSettings


class OtlpSink(SinkSettings):
    type: Literal["otlp"]
    endpoint: Url
    protocol: Literal["http/protobuf", "grpc"] = "http/protobuf"
    path: str = "/v1/traces"
    headers: dict[str, SecretStr] = {}
    certificate: NamedPath | None = None


ExportSink = OtlpSink


def export_from_environment() -> tuple[Any, ...]:
    """The sink that the standard OTEL_EXPORTER_OTLP_* variables describe, if they name an endpoint."""

    def variable(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    if not (endpoint := variable("ENDPOINT")):
        return ()
    pairs = (pair.partition("=") for pair in (variable("HEADERS") or "").split(",") if pair.strip())
    sink = {
        "type": "otlp",
        "endpoint": endpoint,
        "protocol": "grpc" if variable("PROTOCOL") == "grpc" else "http/protobuf",
        "headers": {name.strip(): unquote(value.strip()) for name, _, value in pairs},
        "certificate": variable("CERTIFICATE"),
    }
    # The specification has the per-signal endpoint used as it stands.
    return (sink | {"path": ""} if os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") else sink,)
