"""Traces the scripted support agent with the OpenTelemetry SDK, and sends the traces."""

import json
import random
from collections.abc import Iterator, Sequence

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from judgecore.chunks import chunks
from judgecore.errors import UserError
from tracejudge.demo.script import Visit

_SECOND_NS = 10**9
_SECONDS_BETWEEN_TURNS = 30
# The receiver reads a request of this size itself, and so need not start more processes.
_VISITS_PER_REQUEST = 50
_REQUEST_SECONDS = 120
_SYSTEM = "You are the support agent of an online shop. Use the tools, and never promise what you have not done."


class _SeededIds(RandomIdGenerator):
    """Generates the same trace ids on every run, so that every demo samples the same traces."""

    def __init__(self) -> None:
        self._rng = random.Random(2)

    def generate_trace_id(self) -> int:
        return self._rng.getrandbits(128)


def count_traces(visits: Sequence[Visit]) -> int:
    return sum(len(visit.turns) for visit in visits)


def send_visits(url: str, visits: Sequence[Visit], now: float) -> Iterator[int]:
    """Sends a trace for each turn, and yields how many each acknowledged request held.

    The SDK's batch processor is not used, because it drops spans without an error when a busy machine falls behind.
    """
    provider = TracerProvider(resource=Resource({"service.name": "support-agent"}), id_generator=_SeededIds())
    finished = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("demo.support_agent")
    exporter = OTLPSpanExporter(f"{url}/v1/traces", timeout=_REQUEST_SECONDS)
    sent = 0
    for batch in chunks(visits, _VISITS_PER_REQUEST):
        for visit in batch:
            for index in range(len(visit.turns)):
                _trace(tracer, visit, index, int((now - visit.age + index * _SECONDS_BETWEEN_TURNS) * _SECOND_NS))
        if exporter.export(finished.get_finished_spans()) is not SpanExportResult.SUCCESS:
            raise UserError(
                f"The demo stopped after {sent:,} of {count_traces(visits):,} traces, because its receiver took no "
                "more. Check that the temporary folder has room, and run it again."
            )
        finished.clear()
        sent += count_traces(batch)
        yield count_traces(batch)


def _trace(tracer: trace.Tracer, visit: Visit, index: int, start_ns: int) -> None:
    turn = visit.turns[index]
    said = [text for each in visit.turns[: index + 1] for text in (each.request, each.answer)]
    messages = [{"role": ("user", "assistant")[place % 2], "parts": _parts(text)} for place, text in enumerate(said)]
    agent = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "support",
        "gen_ai.agent.version": visit.version,
        "user.id": visit.user,
        "feature": turn.feature,
    }
    if len(visit.turns) > 1:
        agent["gen_ai.conversation.id"] = f"chat-{visit.order}"
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": turn.tool,
        "gen_ai.tool.call.arguments": json.dumps({"order": visit.order}),
        "gen_ai.tool.call.result": turn.result,
    }
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted-agent",
        "gen_ai.system_instructions": json.dumps(_parts(_SYSTEM)),
        "gen_ai.input.messages": json.dumps(messages[:-1]),
        "gen_ai.output.messages": json.dumps(messages[-1:]),
    }
    root = tracer.start_span("invoke_agent support", attributes=agent, start_time=start_ns)
    inside, end_ns = trace.set_span_in_context(root), start_ns + 2 * _SECOND_NS
    for second, (name, attributes) in enumerate([(f"execute_tool {turn.tool}", tool), ("chat scripted-agent", chat)]):
        began = start_ns + second * _SECOND_NS
        tracer.start_span(name, inside, attributes=attributes, start_time=began).end(began + _SECOND_NS)
    if visit.thumb and turn is visit.turns[-1]:
        feedback = {
            "gen_ai.evaluation.name": "user_feedback",
            "gen_ai.evaluation.score.label": visit.thumb,
            "gen_ai.evaluation.explanation": turn.complaint or "",
        }
        root.add_event("gen_ai.evaluation.result", feedback, end_ns)
    root.end(end_ns)


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}]
