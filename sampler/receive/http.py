"""OTLP over HTTP."""

import gzip
import io
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from judgecore.store.database import Database
from sampler import otlp_json, otlp_protobuf
from sampler.compression import zstd
from sampler.otlp import LogsRequest, Request, TraceRequest
from sampler.receive.health import add_health_routes
from sampler.receive.intake import RETRY_AFTER_SECONDS, Intake, Overloaded
from sampler.receive.limits import TooLarge

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, _limit: body,
    "gzip": lambda body, limit: gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit),
    "zstd": lambda body, limit: zstd.ZstdFile(io.BytesIO(body)).read(limit),
}


def receiver_app(intake: Intake, database: Database) -> web.Application:
    # aiohttp's own decompression runs on the event loop, and takes a cut gzip stream for a whole one.
    app = web.Application(client_max_size=intake.max_request_bytes, handler_args={"auto_decompress": False})
    app.router.add_post("/v1/traces", partial(_export, intake, TraceRequest, otlp_json.trace_request))
    app.router.add_post("/v1/logs", partial(_export, intake, LogsRequest, otlp_json.logs_request))
    add_health_routes(app, database)
    app.router.add_post("/{elsewhere:.*}", _not_found)
    return app


async def _export(
    intake: Intake, kind: type[Request], from_json: Callable[[Any], Request], request: web.Request
) -> web.Response:
    encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
    limit = intake.max_request_bytes
    over_the_limit = f"The body is over {limit >> 20} MiB, the limit set by `listen.max_request_mb`."
    if refusal := _refusal(intake, request, encoding):
        return refusal

    def decode() -> Request:
        try:
            plain = _DECOMPRESSORS[encoding](body, limit + 1)
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            raise ValueError(f"not valid {encoding}: {error}") from None
        if len(plain) > limit:
            raise TooLarge(over_the_limit)
        if plain and request.content_type == _JSON:
            return from_json(otlp_json.parse(plain))
        return otlp_protobuf.decode(kind, plain)

    try:
        if (request.content_length or 0) > limit:
            raise TooLarge(over_the_limit)
        body = await request.read()
        # Until it is opened, a compressed body is taken to be ten times its size.
        return _answer(request, 200, await intake.accept(decode, len(body) * (1 if encoding == "identity" else 10)))
    except web.HTTPRequestEntityTooLarge:
        return _error(request, 413, over_the_limit)
    except TooLarge as error:
        return _error(request, 413, str(error))
    except (ValueError, ConnectionError, web.RequestPayloadError) as error:
        return _error(request, 400, f"Cannot read the body: {error}")
    except Overloaded as error:
        return _error(request, 503, str(error), {"Retry-After": str(RETRY_AFTER_SECONDS)})


def _refusal(intake: Intake, request: web.Request, encoding: str) -> web.Response | None:
    # Browsers put Origin on every POST, also after DNS rebinding, and no OTLP exporter outside a browser does.
    if "Origin" in request.headers:
        return _error(request, 403, "Requests from web pages are refused. Send browser spans through a Collector.")
    if not intake.admits(request.headers.get("Authorization")):
        advice = "Send the header `Authorization: Bearer TOKEN`, with `listen.ingest_token`."
        return _error(request, 401, advice, {"WWW-Authenticate": "Bearer"})
    if request.content_type not in (_JSON, _PROTOBUF):
        return _error(request, 415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
    if encoding not in _DECOMPRESSORS:
        return _error(request, 415, "Content-Encoding must be gzip or zstd, or left out.")
    return None


async def _not_found(request: web.Request) -> web.Response:
    return _error(request, 404, "tracejudge takes traces at /v1/traces and logs at /v1/logs, and nothing else.")


def _error(request: web.Request, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _answer(request, status, Status(message=message), headers)


def _answer(request: web.Request, status: int, message: Message, headers: dict[str, str] | None = None) -> web.Response:
    if request.content_type == _JSON:
        body, content_type = json_format.MessageToJson(message, indent=None).encode(), _JSON
    else:
        body, content_type = message.SerializeToString(), _PROTOBUF
    return web.Response(status=status, body=body, content_type=content_type, headers=headers)
