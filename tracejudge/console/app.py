"""Defines the console's routes, and the access checks and error pages that apply to every request."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from judgecore.errors import DatabaseUnavailable, NotFound, UserError
from judgecore.store.database import Database
from rubrics.config import Config
from sampler.receive.health import add_health_routes
from tracejudge.console import authentication
from tracejudge.console.labels import labelling
from tracejudge.console.page_request import CONSOLE, Console, PageRequest, threaded
from tracejudge.console.pages import alert_pages, failure_pages, sign_in_page
from tracejudge.console.pages.conversation_page import conversation_page
from tracejudge.console.pages.feedback_page import feedback_page
from tracejudge.console.pages.overview_page import overview_page
from tracejudge.console.pages.variants_page import variants_page
from tracejudge.console.pages.verdict_csv import verdict_csv
from tracejudge.console.pages.verdict_list import verdict_list
from tracejudge.console.pages.verdict_page import verdict_page
from tracejudge.console.read_api.routes import api_routes, ask_for_token, errors_as_json, is_api_request
from worker.reporting.metrics import metrics_text

_THREADS = 4
_TRACE_ID = "{trace_id:[0-9a-fA-F]{32}}"
_HEALTH_PATHS = ("/healthz", "/readyz")
_OPEN_PATHS = ("/sign-in", "/sign-out", "/static")


def console_app(database: Database, config: Config) -> web.Application:
    app = web.Application(middlewares=[_explain_problems, errors_as_json, _guard])
    app[CONSOLE] = Console(database, config, ThreadPoolExecutor(_THREADS, "console"))
    app.on_cleanup.append(_stop_threads)
    app.on_response_prepare.append(_add_headers)
    add_health_routes(app, database)
    app.add_routes(
        [
            web.get("/", threaded(overview_page)),
            web.get("/compare", threaded(variants_page)),
            web.get("/alerts", threaded(alert_pages.alert_list)),
            web.get("/alerts/{id:[0-9a-f]+}", threaded(alert_pages.alert_page)),
            web.post("/alerts/{id:[0-9a-f]+}/accept", threaded(alert_pages.accept)),
            web.get("/verdicts", threaded(verdict_list)),
            web.get("/verdicts.csv", verdict_csv, allow_head=False),
            web.get(f"/verdicts/{_TRACE_ID}", threaded(verdict_page)),
            web.get("/conversations/{key:[0-9a-f]{32}}", threaded(conversation_page)),
            *failure_pages.ROUTES,
            web.get("/feedback", threaded(feedback_page)),
            *labelling.ROUTES,
            *api_routes(),
            *sign_in_page.ROUTES,
            web.get("/metrics", threaded(_metrics)),
            web.static("/static", Path(__file__).with_name("static")),
        ]
    )
    return app


def _metrics(request: PageRequest) -> web.Response:
    text = metrics_text(request.database, request.config, time.time())
    return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    settings = request.app[CONSOLE].config.settings
    # The check goes by the matched route, so an unusual spelling of a path cannot get round it.
    resource = request.match_info.route.resource
    route = resource.canonical if resource else None
    if route in _HEALTH_PATHS:
        return await handler(request)
    if not authentication.is_known_host(request, settings):
        raise web.HTTPForbidden(
            text="Without a token, the console answers only to localhost. To reach it by this name, "
            "set `console_url` to this address, or set `listen.console_token`.\n"
        )
    if authentication.is_cross_site(request, settings):
        raise web.HTTPForbidden(text="The console takes no requests from other sites. Open it in a tab of its own.\n")
    if route in _OPEN_PATHS or await sign_in_page.is_signed_in(request):
        return await handler(request)
    return ask_for_token() if is_api_request(request) else await sign_in_page.ask_to_sign_in(request)


@web.middleware
async def _explain_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (NotFound, web.HTTPNotFound) as error:
        message = str(error) if isinstance(error, NotFound) else "The console has no page at this address."
        status, heading = 404, "Not found"
    except DatabaseUnavailable as error:
        # A download that has begun can only be broken off, which the browser then shows as failed.
        if request.writer.output_size:
            raise
        status, heading, message = 503, "Try again in a moment", str(error)
    except UserError as error:
        status, heading, message = 400, "That did not work", str(error)
    page = partial(PageRequest(request, {}).page, "problem.html", status=status, heading=heading, message=message)
    return await request.app[CONSOLE].in_thread(page)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(authentication.HEADERS)
    # Pages hold conversations, which must not stay in a browser's cache after they expire or are erased.
    response.headers["Cache-Control"] = "no-cache" if isinstance(response, web.FileResponse) else "no-store"


async def _stop_threads(app: web.Application) -> None:
    app[CONSOLE].threads.shutdown(wait=False, cancel_futures=True)
