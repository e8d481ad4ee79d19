"""Takes the place of the user's tracing backend and alert webhook, and keeps what they are sent."""

from typing import Any

from aiohttp import web

from sampler.otlp.records import Span, TraceRequest, spans_in


class SimulatedSinks:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.alerts: list[dict[str, Any]] = []
        self.app = web.Application(client_max_size=2**24)
        self.app.add_routes([web.post("/v1/traces", self._take_spans), web.post("/alerts", self._take_alert)])

    async def _take_spans(self, request: web.Request) -> web.Response:
        self.spans += spans_in(TraceRequest.FromString(await request.read()))
        return web.Response(content_type="application/x-protobuf")

    async def _take_alert(self, request: web.Request) -> web.Response:
        self.alerts.append(await request.json())
        return web.Response()
