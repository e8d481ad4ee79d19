"""Replays the recorded tau-bench runs as spans, through the real OpenTelemetry SDK."""

import gzip
import json
import time

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from tests.support.traces import trace_id


class CountedIds(RandomIdGenerator):
    """The same trace ids every time, so that the same runs are drawn."""

    issued = 0

    def generate_trace_id(self):
        self.issued += 1
        return int(trace_id(self.issued), 16)


def tau_runs(shared_data):
    file = shared_data / "trajectories/tau_bench_airline_gpt4o.json.gz"
    return [run["traj"] for run in json.loads(gzip.decompress(file.read_bytes()))]


def has_failed_tool(run):
    return any(message["role"] == "tool" and message["content"].startswith("Error") for message in run)


def send_runs(runs, exporter):
    """Returns each run's trace id. No span has an error status: the tools report failure only in their text."""
    provider = TracerProvider(resource=Resource({"service.name": "airline"}), id_generator=CountedIds())
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=10_000, max_export_batch_size=128))
    tracer = provider.get_tracer("tau_bench")
    trace_ids = [_trace(tracer, run) for run in runs]
    assert provider.force_flush(120_000)
    provider.shutdown()
    return trace_ids


def _trace(tracer, run):
    clock = time.time_ns() - 600 * 10**9
    root = tracer.start_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}, start_time=clock)
    messages = [as_gen_ai(message) for message in run]
    calls = {}
    for index, message in enumerate(run):
        if message["role"] not in ("assistant", "tool"):
            continue
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        name, attributes = span_of(message, messages[:index], calls)
        span = tracer.start_span(name, trace.set_span_in_context(root), attributes=attributes, start_time=clock + 1)
        span.end(clock := clock + 10**9)
    root.end(clock)
    return f"{root.get_span_context().trace_id:032x}"


def span_of(message, prompt, calls):
    """Returns the name and attributes of the span that records a model's or a tool's message."""
    if message["role"] == "assistant":
        return "chat gpt-4o", {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.input.messages": json.dumps(prompt),
            "gen_ai.output.messages": json.dumps([as_gen_ai(message)]),
        }
    return f"execute_tool {message['name']}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": message["name"],
        "gen_ai.tool.call.id": message["tool_call_id"],
        "gen_ai.tool.call.arguments": calls[message["tool_call_id"]]["arguments"],
        "gen_ai.tool.call.result": message["content"],
    }


def as_gen_ai(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
        parts += [
            {"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()
        ]
    return {"role": message["role"], "parts": parts}
