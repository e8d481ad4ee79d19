"""Liveness and readiness, on every HTTP port."""

import asyncio

from aiohttp import web

from judgecore.errors import DatabaseUnavailable
from judgecore.store import state
from judgecore.store.database import Database


def add_health_routes(app: web.Application, database: Database) -> None:
    def reach_database() -> None:
        with database.read() as connection:
            state.get(connection, "ready")

    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="tracejudge is running\n")

    async def ready(_request: web.Request) -> web.Response:
        try:
            await asyncio.to_thread(reach_database)
        except DatabaseUnavailable:
            return web.Response(status=503, text="the database is unavailable\n")
        return web.Response(text="ok\n")

    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
