"""Gives each page function its request, the database and the configuration, and runs it on a thread."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from judgecore.errors import UserError
from judgecore.masking import Masker
from judgecore.store import keys
from judgecore.store.database import Database
from rubrics.config import Config
from tracejudge.console.templating import templates

T = TypeVar("T")


@dataclass(frozen=True)
class Console:
    """`threads` are the console's own, so that a slow page never holds up the receivers on the same event loop."""

    database: Database
    config: Config
    threads: Executor

    @cached_property
    def masker(self) -> Masker:
        return keys.masker(self.database, self.config.settings)

    async def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)


CONSOLE = web.AppKey("console", Console)


@dataclass(frozen=True)
class PageRequest:
    http: web.Request
    fields: Mapping[str, str]

    @property
    def database(self) -> Database:
        return self.http.app[CONSOLE].database

    @property
    def config(self) -> Config:
        return self.http.app[CONSOLE].config

    def url(self, path: str = "", **query: object) -> str:
        """Returns a relative URL, so that the console also works behind a proxy that serves it under a path."""
        top = "../" * (self.http.rel_url.raw_path.count("/") - 1) or "./"
        given = {name: value for name, value in query.items() if value}
        return top + path + (f"?{urlencode(given)}" if given else "")

    def backend_url(self, trace_id: str) -> str | None:
        template = self.config.settings.trace_url
        return template and template.replace("{trace_id}", trace_id)

    def page(self, template: str, *, status: int = 200, **values: Any) -> web.Response:
        html = templates.get_template(template).render(
            request=self, url=self.url, settings=self.config.settings, **values
        )
        return web.Response(
            body=html.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
        )

    def redirect(self, path: str = "", **query: object) -> web.Response:
        return web.Response(status=303, headers={"Location": self.url(path, **query)})


def threaded(view: Callable[[PageRequest], web.Response]) -> Handler:
    """Wraps a page function as a handler that runs it on a thread, where it may block on the database."""

    async def handle(request: web.Request) -> web.Response:
        return await request.app[CONSOLE].in_thread(view, PageRequest(request, await fields_of(request)))

    return handle


async def fields_of(request: web.Request) -> dict[str, str]:
    """Returns the fields of the query string and the form, without characters that a database cannot store."""
    try:
        given = {**request.query, **await request.post()}
    except (ValueError, LookupError):
        raise UserError("The form could not be read. Send it as UTF-8.") from None
    texts = {name: value.encode(errors="replace").decode() for name, value in given.items() if isinstance(value, str)}
    return {name: text.replace("\0", "").replace("\r\n", "\n").strip() for name, text in texts.items()}
