"""Receives OTLP and end users' feedback over HTTP."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from judgecore.errors import DatabaseUnavailable, UserError
from judgecore.fragment import BufferedSignal
from judgecore.store.database import Database
from sampler.receive.feedback_request import MAX_FEEDBACK_BYTES, read_feedback
from sampler.receive.health import add_health_routes
from sampler.receive.intake import RETRY_AFTER_SECONDS, Intake, Overloaded
from sampler.receive.limits import TooLarge, body_too_large
from sampler.receive.unpack import DECOMPRESSORS, Upload

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_SEND_TOKEN = "Send the header `Authorization: Bearer TOKEN`, with `listen.ingest_token`."
_RETRY_AFTER = {"Retry-After": str(RETRY_AFTER_SECONDS)}


def receiver_app(intake: Intake, database: Database, find_trace_id: Callable[[str], str]) -> web.Application:
    # aiohttp's own decompression runs on the event loop, and takes a cut gzip stream for a whole one.
    app = web.Application(client_max_size=intake.max_request_bytes, handler_args={"auto_decompress": False})
    app.router.add_post("/v1/traces", partial(_export, intake, "traces"))
    app.router.add_post("/v1/logs", partial(_export, intake, "logs"))
    app.router.add_post("/v1/feedback", partial(_feedback, intake, find_trace_id))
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
        return _error(request, 503, str(error), _RETRY_AFTER)


async def _feedback(intake: Intake, find_trace_id: Callable[[str], str], request: web.Request) -> web.Response:
    def error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
        return web.json_response({"message": message}, status=status, headers=headers)

    if "Origin" in request.headers:
        return error(403, "Requests from web pages are refused. Send feedback from your application's server.")
    if not intake.is_authorized(request.headers.get("Authorization")):
        return error(401, _SEND_TOKEN, {"WWW-Authenticate": "Bearer"})
    if request.content_type != _JSON:
        return error(415, f"Content-Type must be {_JSON}.")
    try:
        body = await request.clone(client_max_size=MAX_FEEDBACK_BYTES).read()
        feedback = await asyncio.to_thread(read_feedback, body, find_trace_id)
        await intake.accept_feedback(feedback)
    except web.HTTPRequestEntityTooLarge:
        return error(413, f"The body is over {MAX_FEEDBACK_BYTES >> 10} KiB. Shorten the comment.")
    except (Overloaded, DatabaseUnavailable):
        return error(503, "tracejudge cannot store feedback just now. Try again.", _RETRY_AFTER)
    except (UserError, ConnectionError, web.RequestPayloadError) as problem:
        return error(400, str(problem))
    return web.json_response({"trace_id": feedback.trace_id or None, "value": feedback.value})


def _refusal(intake: Intake, request: web.Request, encoding: str) -> web.Response | None:
    # Browsers put Origin on every POST, also after DNS rebinding, and no OTLP exporter outside a browser does.
    if "Origin" in request.headers:
        return _error(request, 403, "Requests from web pages are refused. Send browser spans through a Collector.")
    if not intake.is_authorized(request.headers.get("Authorization")):
        return _error(request, 401, _SEND_TOKEN, {"WWW-Authenticate": "Bearer"})
    if request.content_type not in (_JSON, _PROTOBUF):
        return _error(request, 415, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
    if encoding not in DECOMPRESSORS:
        return _error(request, 415, "Content-Encoding must be gzip or zstd, or left out.")
    if (request.content_length or 0) > intake.max_request_bytes:
        return _error(request, 413, body_too_large(intake.max_request_bytes))
    return None


async def _not_found(request: web.Request) -> web.Response:
    return _error(request, 404, "tracejudge takes traces at /v1/traces, logs at /v1/logs and feedback at /v1/feedback.")


def _error(request: web.Request, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _reply(request, status, Status(message=message), headers)


def _reply(request: web.Request, status: int, message: Message, headers: dict[str, str] | None = None) -> web.Response:
    if request.content_type == _JSON:
        body, content_type = json_format.MessageToJson(message, indent=None).encode(), _JSON
    else:
        body, content_type = message.SerializeToString(), _PROTOBUF
    return web.Response(status=status, body=body, content_type=content_type, headers=headers)
