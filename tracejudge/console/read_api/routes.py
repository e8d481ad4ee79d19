"""Serves the API's endpoints, and answers every problem under its path as JSON."""

import logging
import time
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from judgecore.errors import DatabaseUnavailable, NotFound, UserError
from tracejudge.console.page_request import CONSOLE, Console
from tracejudge.console.read_api.openapi import ENDPOINTS, ApiEndpoint, openapi_document
from tracejudge.output.terminal import json_bytes
from tracejudge.queries.arguments import QueryRequest

_PREFIX = "/api/v1"
log = logging.getLogger(__name__)


def is_api_request(request: web.Request) -> bool:
    return f"{request.path}/".startswith("/api/")


def api_routes() -> list[web.RouteDef]:
    # A conversation id may hold any character, including a slash.
    routes = [web.get(_PREFIX + each.path.replace("{id}", "{id:.+}"), _handler(each)) for each in ENDPOINTS]
    return [*routes, web.get(f"{_PREFIX}/openapi.json", _document)]


def ask_for_token() -> web.Response:
    response = _error(401, "Send `listen.console_token` in the header `Authorization: Bearer TOKEN`.")
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not is_api_request(request):
        return await handler(request)
    try:
        return await handler(request)
    except web.HTTPNotFound:
        paths = ", ".join(each.path for each in ENDPOINTS)
        return _error(404, f"The API has nothing at this address. Under {_PREFIX} it has {paths} and /openapi.json.")
    except web.HTTPMethodNotAllowed as error:
        response = _error(405, "The API only reads. Use GET.")
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPError as error:
        return _error(error.status, (error.text or error.reason).strip())
    except NotFound as error:
        return _error(404, str(error))
    except UserError as error:
        return _error(503 if isinstance(error, DatabaseUnavailable) else 400, str(error))
    except Exception:
        log.exception("A request to the API failed.")
        return _error(500, "The request failed unexpectedly. The log of `tracejudge serve` has the cause.")


def _handler(endpoint: ApiEndpoint) -> Handler:
    arguments = endpoint.arguments

    def answer(console: Console, asked: QueryRequest) -> web.Response:
        if not endpoint.is_list:
            return _json(asked.query.run(console.database, console.config).record())
        page = asked.query.page(console.database, console.config, time.time(), asked.after, asked.limit)
        return _json({"items": page.items, "next": page.next})

    async def handle(request: web.Request) -> web.Response:
        given: dict[str, Any] = dict(request.match_info)
        for name, value in request.query.items():
            if name in arguments.repeatable:
                given.setdefault(name, []).append(value)
            elif given.setdefault(name, value) != value:
                raise UserError(f"`{name}` is given twice, but takes one value. Leave one of them out.")
        console = request.app[CONSOLE]
        return await console.in_thread(answer, console, arguments.read(given))

    return handle


async def _document(request: web.Request) -> web.Response:
    return _json(await request.app[CONSOLE].in_thread(openapi_document))


def _error(status: int, message: str) -> web.Response:
    return _json({"error": message}, status)


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=json_bytes(value), status=status, content_type="application/json")
