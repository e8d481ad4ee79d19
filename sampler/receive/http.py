"""Receives OTLP over HTTP."""

from functools import partial

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from judgecore.fragment import BufferedSignal
from judgecore.store.database import Database
from sampler.receive.health import add_health_routes
from sampler.receive.intake import RETRY_AFTER_SECONDS, Intake, Overloaded
from sampler.receive.limits import TooLarge, body_too_large
from sampler.receive.unpack import DECOMPRESSORS, Upload

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"


def receiver_app(intake: Intake, database: Database) -> web.Application:
    # aiohttp's own decompression runs on the event loop, and takes a cut gzip stream for a whole one.
    app = web.Application(client_max_size=intake.max_request_bytes, handler_args={"auto_decompress": False})
    app.router.add_post("/v1/traces", partial(_export, intake, "traces"))
    app.router.add_post("/v1/logs", partial(_export, intake, "logs"))
    add_health_routes(app, database, intake.can_accept)
    app.router.add_post("/{elsewhere:.*}", _not_found)
    return app


async def _export(intake: Intake, signal: BufferedSignal, request: web.Request) -> web.Response:
    encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
    if refusal := _refusal(intake, request, encoding):
        return refusal
    try:
        upload = Upload(signal, await request.read(), encoding, request.content_type == _JSON)
        return _reply(request, 200, await intake.accept(upload))
    except web.HTTPRequestEntityTooLarge:
        return _error(request, 413, body_too_large(intake.max_request_bytes))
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
    if not intake.is_authorized(request.headers.get("Authorization")):
        advice = "Send the header `Authorization: Bearer TOKEN`, with `listen.ingest_token`."
        return _error(request, 401, advice, {"WWW-Authenticate": "Bearer"})
    if request.content_type not in (_JSON, _PROTOBUF):
        return _error(request, 415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
    if encoding not in DECOMPRESSORS:
        return _error(request, 415, "Content-Encoding must be gzip or zstd, or left out.")
    if (request.content_length or 0) > intake.max_request_bytes:
        return _error(request, 413, body_too_large(intake.max_request_bytes))
    return None


async def _not_found(request: web.Request) -> web.Response:
    return _error(request, 404, "tracejudge takes traces at /v1/traces and logs at /v1/logs, and nothing else.")


def _error(request: web.Request, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _reply(request, status, Status(message=message), headers)


def _reply(request: web.Request, status: int, message: Message, headers: dict[str, str] | None = None) -> web.Response:
    if request.content_type == _JSON:
        body, content_type = json_format.MessageToJson(message, indent=None).encode(), _JSON
    else:
        body, content_type = message.SerializeToString(), _PROTOBUF
    return web.Response(status=status, body=body, content_type=content_type, headers=headers)
