"""Replays the recorded tau-bench runs as conversations, with a trace for each turn, through the real SDK."""

import time
from dataclasses import replace
from itertools import count, pairwise

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support.tau_bench import CountedIds, as_gen_ai, span_of


def turns_of(run):
    """Returns where each turn starts and ends in the run. A last message that got no reply is no turn."""
    starts = [index for index, message in enumerate(run[:-1]) if message["role"] == "user"]
    return list(pairwise([*starts, len(run)]))


def unnumbered(transcript):
    """A stitched transcript differs from that of the same run in one trace only in that its turns are numbered."""
    return replace(transcript, turn_starts=())


def send_turns(runs, exporter, *, history):
    """Returns the trace ids of each run's turns. Run N has the conversation id run-N and the user id user-N.

    Without `history`, a prompt holds only the instructions and its own turn, as when the provider keeps the rest.
    """
    provider = TracerProvider(resource=Resource({"service.name": "airline"}), id_generator=CountedIds())
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=20_000, max_export_batch_size=128))
    tracer = provider.get_tracer("tau_bench")
    trace_ids = []
    for number, run in enumerate(runs):
        clock = count(time.time_ns() - 600 * 10**9, 10**9)
        ids = {"gen_ai.conversation.id": f"run-{number}", "user.id": f"user-{number}"}
        trace_ids.append([_turn(tracer, run, start, end, ids, clock, history) for start, end in turns_of(run)])
    assert provider.force_flush(120_000)
    provider.shutdown()
    return trace_ids


def _turn(tracer, run, start, end, ids, clock, history):
    attributes = {"gen_ai.operation.name": "invoke_agent", **ids}
    root = tracer.start_span("invoke_agent", attributes=attributes, start_time=next(clock))
    prompt = [as_gen_ai(message) for message in run[:start] if history or message["role"] == "system"]
    calls = {}
    for message in run[start:end]:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        if message["role"] != "user":
            name, attributes = span_of(message, prompt, calls)
            parent = trace.set_span_in_context(root)
            tracer.start_span(name, parent, attributes=attributes, start_time=next(clock)).end(next(clock))
        prompt.append(as_gen_ai(message))
    root.end(next(clock))
    return f"{root.get_span_context().trace_id:032x}"
