"""A process of its own that is both the model provider, answering in a second, and the tracing backend."""

import sys
import time

import httpx2
from aiohttp import web

from sampler.otlp.records import TraceRequest
from tests.support.programs import ROOT, Process, free_port
from tracejudge.demo.simulated_provider import KEY, Answer, SimulatedProvider

MODEL_SECONDS = 1
_REASON = "The answer gives the delivery date that the order tool returned, and makes no claim beyond it."


class FarEnd(Process):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([sys.executable, "-m", __name__, port], folder / "far_end.log", port=port, cwd=ROOT)

    def judges(self, cheap):
        """The cheap tier on one SDK and the strong tier on the other."""
        entries = {
            "openai": {"provider": "openai", "model": "gpt-6-luna", "base_url": f"{self.url}/v1", "api_key": KEY},
            "anthropic": {"provider": "anthropic", "model": "claude-haiku-5-5", "base_url": self.url, "api_key": KEY},
        }
        return {"cheap": [entries.pop(cheap)], "strong": [*entries.values()]}

    def get(self, name):
        """`calls` are times, `exports` are [time, trace id, model calls], and `count` is the number of exports."""
        return httpx2.get(f"{self.url}/seen/{name}", timeout=60).json()


def _serve(port):
    calls, exports = [], []

    def respond(call):
        calls.append(time.time())
        fields = call.schema["properties"] if call.schema else {"score": {}, "reason": {}}
        known = {"verdict": "pass", "label": "pass", "confidence": 0.9, "score": 9, "disqualifier": "none"}
        if "enum" in (verdict := fields.get("verdict", {})) and "pass" not in verdict["enum"]:
            known["verdict"] = verdict["enum"][-1]
        return Answer({name: known.get(name, _REASON) for name in fields}, delay=MODEL_SECONDS)

    async def take_spans(request):
        for group in TraceRequest.FromString(await request.read()).resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                escalated = any(pair.key == "tracejudge.escalation" for pair in span.attributes)
                exports.append((time.time(), span.trace_id.hex(), 1 + escalated))
        return web.Response(content_type="application/x-protobuf")

    async def seen(request):
        return web.json_response(
            {"calls": calls, "exports": exports, "count": len(exports)}[request.match_info["name"]]
        )

    provider = SimulatedProvider(respond, record=False, port=port)
    provider.app.add_routes([web.post("/v1/traces", take_spans), web.get("/seen/{name}", seen)])
    with provider:
        time.sleep(3 * 3600)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
