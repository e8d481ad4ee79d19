"""A conversation that goes through the real SDK, to a backend and to a running `serve`."""

import json

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.service import Deployment, judges
from tracejudge.demo.simulated_provider import SimulatedProvider

# This is masked before it is stored, so only the backend knows the session by it.
SESSION = "carol@example.com"
_REASONING = "In turn 3 the agent promises a second refund, which it never issues."
_TURNS = [("Where is order 7?", "It was lost."), ("Refund it.", "Done."), ("And order 8?", "I will refund that too.")]


def _judge(call):
    verdict, turn, why = ("fail", 3, _REASONING) if 'turn="3"' in call.user else ("pass", 0, "It was refunded.")
    return {"justification": why, "failing_turn": turn, "verdict": verdict, "confidence": 0.95}


def _say(tracer, request, answer):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": SESSION}
    for side, role, text in ("input", "user", request), ("output", "assistant", answer):
        message = {"role": role, "parts": [{"type": "text", "content": text}]}
        attributes[f"gen_ai.{side}.messages"] = json.dumps([message])
    with tracer.start_as_current_span("chat", attributes=attributes) as span:
        return f"{span.get_span_context().trace_id:032x}"


def live_conversation(cli, spans, scores):
    """Yields the trace ids so far after two turns, which a simulated judge passes, and after a third, which it fails.

    `spans` and `scores` are the backend's two entries under `export`.
    """
    with SimulatedProvider(_judge) as provider:
        deployment = Deployment(
            cli,
            judges=judges(provider) | {"strong": []},
            rubrics=["conversation_success"],
            sampling={"successes": 1, "conversation_idle_seconds": 3},
            export=[spans, scores],
        )
        traces = TracerProvider(resource=Resource({"service.name": "shop", "openinference.project.name": "live"}))
        for url, headers in (spans["endpoint"], spans.get("headers")), (deployment.url, None):
            traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces", headers=headers)))
        tracer = traces.get_tracer("shop")
        with deployment.serve():
            trace_ids = [_say(tracer, *turn) for turn in _TURNS[:2]]
            yield trace_ids
            yield [*trace_ids, _say(tracer, *_TURNS[2])]
        traces.shutdown()
