"""The `export` section: where verdicts go."""

import os
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, PositiveFloat, ValidationError

from judgecore.errors import UserError
from judgecore.settings.fields import Url
from judgecore.settings.sinks import HeaderValue, HttpPeer


class _Backend(HttpPeer):
    endpoint: Url

    @property
    def port(self) -> int:
        address = urlsplit(self.endpoint.get_secret_value())
        return address.port or (443 if address.scheme == "https" else 80)


class OtlpReceiver(_Backend):
    """Over HTTP, `path` is what follows `endpoint`; left out, it is the signal's standard one."""

    protocol: Literal["http/protobuf", "grpc"] = "http/protobuf"
    compression: Literal["none", "gzip"] = "none"
    path: str | None = None


class OtlpSink(OtlpReceiver):
    type: Literal["otlp"]
    inline: bool = False
    inline_deadline_seconds: PositiveFloat = 120
    metrics: bool = False


class OtlpLogsSink(OtlpReceiver):
    type: Literal["otlp_logs"]


class PhoenixSink(_Backend):
    type: Literal["phoenix"]
    api_key: HeaderValue | None = None


class LangfuseSink(_Backend):
    type: Literal["langfuse"]
    public_key: HeaderValue
    secret_key: HeaderValue


class MlflowSink(_Backend):
    type: Literal["mlflow"]


ExportSink = Annotated[OtlpSink | OtlpLogsSink | PhoenixSink | LangfuseSink | MlflowSink, Field(discriminator="type")]


def otlp_variable(name: str) -> str | None:
    """Returns the name of the standard environment variable that sets `name` for traces, if one is set."""
    return next(filter(os.environ.get, (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")), None)


def export_from_environment() -> tuple[OtlpSink, ...]:
    """The sink that the standard OTEL_EXPORTER_OTLP_* variables describe, if they name an endpoint."""
    names = ("endpoint", "protocol", "headers", "certificate", "compression", "insecure")
    variables = {name: variable for name in names if (variable := otlp_variable(name.upper()))}
    if "endpoint" not in variables:
        return ()
    sink: dict[str, Any] = {name: os.environ[variable].strip() for name, variable in variables.items()}
    sink["protocol"] = "grpc" if sink.get("protocol") == "grpc" else "http/protobuf"
    scheme = "http" if sink.pop("insecure", "").lower() == "true" else "https"
    if sink["protocol"] == "grpc" and "://" not in sink["endpoint"]:
        sink["endpoint"] = f"{scheme}://{sink['endpoint']}"
    pairs = (pair.partition("=") for pair in sink.get("headers", "").split(",") if pair.strip())
    sink["headers"] = {name.strip(): unquote(value) for name, _, value in pairs}
    # The specification has the per-signal endpoint used as it stands.
    sink["path"] = "" if "TRACES" in variables["endpoint"] else None
    try:
        return (OtlpSink(type="otlp", **sink),)
    except ValidationError as error:
        detail = error.errors()[0]
        cause = detail["msg"].removeprefix("Value error, ")
        raise UserError(f"{variables[str(detail['loc'][0])]}: {cause}. Correct it, or set `export`.") from None
