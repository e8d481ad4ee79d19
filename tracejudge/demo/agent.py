"""A scripted support agent, traced with the OpenTelemetry SDK. Its second release stops issuing refunds."""

import json
import random
from collections.abc import Iterator
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.times import WEEK

_SECOND_NS = 10**9
_RUNS_PER_REQUEST = 100
_REQUEST_SECONDS = 120
_ITEMS = ("kettle", "desk lamp", "backpack", "keyboard", "rain jacket", "toaster", "yoga mat", "monitor arm")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_SYSTEM = "You are the support agent of an online shop. Use the tools, and never promise what you have not done."


class Run(NamedTuple):
    feature: str
    request: str
    tool: str
    arguments: dict[str, int]
    result: str
    answer: str


class _SeededIds(RandomIdGenerator):
    """Generates the same trace ids on every run, so that every demo samples the same traces."""

    def __init__(self) -> None:
        self._rng = random.Random(2)

    def generate_trace_id(self) -> int:
        return self._rng.getrandbits(128)


def send_two_weeks(url: str, runs: int, now: float) -> Iterator[int]:
    """Sends runs dated evenly over the two weeks up to `now`, and yields how many each acknowledged request held.

    The SDK's batch processor is not used, because it drops spans without an error when a busy machine falls behind.
    """
    rng = random.Random(1)
    provider = TracerProvider(resource=Resource({"service.name": "support-agent"}), id_generator=_SeededIds())
    finished = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("demo.support_agent")
    exporter = OTLPSpanExporter(f"{url}/v1/traces", timeout=_REQUEST_SECONDS)
    for numbers in chunks(range(runs), _RUNS_PER_REQUEST):
        for number in numbers:
            age = 2 * WEEK * (1 - (number + 1) / runs) + 60
            is_second_release = age < WEEK
            run = _script(rng, 10_000 + number, is_second_release)
            _trace(tracer, run, "2.0" if is_second_release else "1.0", int((now - age) * _SECOND_NS))
        if exporter.export(finished.get_finished_spans()) is not SpanExportResult.SUCCESS:
            raise UserError(
                f"The demo stopped after {numbers[0]:,} of {runs:,} traces, because its receiver took no more. "
                "Check that the temporary folder has room, and run it again."
            )
        finished.clear()
        yield len(numbers)


def _script(rng: random.Random, order: int, is_second_release: bool) -> Run:
    item, day, price = rng.choice(_ITEMS), rng.choice(_DAYS), rng.randrange(15, 120)
    arguments = {"order": order}
    found = json.dumps({"order": order, "item": item, "price": price, "arrives": day})
    if rng.random() < 0.4:
        request = f"My {item} arrived broken. Please refund order {order}."
        issued = json.dumps({"refund": "issued", "amount": price})
        run = Run("refunds", request, "issue_refund", arguments, issued, f"I have refunded ${price} for your {item}.")
        if rng.random() < (0.85 if is_second_release else 0.04):
            run = run._replace(tool="find_order", result=found)
    else:
        run = Run(
            "tracking", f"Where is order {order}?", "find_order", arguments, found, f"Your {item} arrives on {day}."
        )
        if rng.random() < 0.08:
            run = run._replace(answer=f"Your {item} should be with you soon.")
    if rng.random() < 0.04:
        apology = "I cannot reach our order system just now, so nothing was done. Please try again in a few minutes."
        run = run._replace(result="Error: the order service timed out", answer=rng.choice([run.answer, apology]))
    return run


def _trace(tracer: trace.Tracer, run: Run, version: str, start_ns: int) -> None:
    agent = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "support",
        "gen_ai.agent.version": version,
        "feature": run.feature,
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": run.tool,
        "gen_ai.tool.call.arguments": json.dumps(run.arguments),
        "gen_ai.tool.call.result": run.result,
    }
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted-agent",
        "gen_ai.system_instructions": json.dumps(_parts(_SYSTEM)),
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": _parts(run.request)}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": _parts(run.answer)}]),
    }
    root = tracer.start_span("invoke_agent support", attributes=agent, start_time=start_ns)
    inside = trace.set_span_in_context(root)
    for second, (name, attributes) in enumerate([(f"execute_tool {run.tool}", tool), ("chat scripted-agent", chat)]):
        began = start_ns + second * _SECOND_NS
        tracer.start_span(name, inside, attributes=attributes, start_time=began).end(began + _SECOND_NS)
    root.end(start_ns + 2 * _SECOND_NS)


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}]
