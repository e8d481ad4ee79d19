"""Serves the liveness and readiness checks on every HTTP port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from judgecore.errors import DatabaseUnavailable
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.watchdog import stuck_threads

_DATABASE_SECONDS = 3


def add_health_routes(app: web.Application, database: Database, can_work: Callable[[], bool] = lambda: True) -> None:
    """`can_work` runs in a thread, and says whether this port's requests can be served."""

    def query_database() -> None:
        with database.read() as connection:
            state.get(connection, "ready")

    def is_ready() -> bool:
        query_database()
        return can_work()

    async def alive(_request: web.Request) -> web.Response:
        if stuck_threads():
            # They may be waiting for a database that hangs, which a restart would not cure.
            with suppress(DatabaseUnavailable, TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(query_database), _DATABASE_SECONDS)
                return web.Response(status=503, text="tracejudge is stuck and should be restarted\n")
        return web.Response(text="tracejudge is running\n")

    async def ready(_request: web.Request) -> web.Response:
        try:
            if not await asyncio.to_thread(is_ready):
                return web.Response(status=503, text="requests cannot be taken; `tracejudge doctor` says why\n")
        except DatabaseUnavailable:
            return web.Response(status=503, text="the database is unavailable\n")
        return web.Response(text="ok\n")

    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
