"""Generated agent traffic: by default 8 spans a trace, 1.5 KB of attributes a span, 512 spans a request."""

import base64
import json
import random
import re
import time

import numpy as np

from sampler.otlp.records import TraceRequest
from tests.support.traces import request_of

_TEXT = (
    "the order was shipped from our warehouse on 12 March and should reach you within 3 days unless customs hold it "
    "please confirm your booking reference seat baggage allowance refund policy invoice total payment method address"
)
_WORDS = _TEXT.split()
_MARK = re.compile(rb"~~(\d{5})")
FAILED_SHARE = 0.04


def prose(chance, size):
    return " ".join(chance.choices(_WORDS, k=size // 5))[:size]


def _messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def trace_spans(chance, number, spans, failed, turns=1):
    """A root, then model and tool spans in turn. Every id and the request hold the trace's mark.

    Each run of `turns` traces is a conversation, with no history in its traces. With 0 there are no conversation ids.
    """
    mark = f"~~{number:05d}"
    turn = number % (turns or 1)
    conversation = {"gen_ai.conversation.id": f"~~{number - turn:05d}"} if turns else {}
    start = time.time_ns() - (60 - turn) * 10**9
    asked = _messages("user", f"Order {mark}: {prose(chance, 700)}")
    for index in range(spans):
        attributes = {"gen_ai.provider.name": "openai", **conversation}
        if index and index % 2 == 0:
            result = json.dumps({"order": index, "note": prose(chance, 1150)})
            attributes |= {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": f"tool_{index % 5}",
                "gen_ai.tool.call.arguments": json.dumps({"query": prose(chance, 150)}),
                "gen_ai.tool.call.result": f"Error: {result}" if failed and index == 2 else result,
            }
        else:
            attributes |= {
                "gen_ai.operation.name": "chat" if index else "invoke_agent",
                "gen_ai.request.model": "agent-model",
                "gen_ai.usage.input_tokens": 200,
                "gen_ai.usage.output_tokens": 120,
                "gen_ai.input.messages": asked,
                "gen_ai.output.messages": _messages("assistant", prose(chance, 480)),
            }
        # Phoenix wants span ids that are unique across traces, which the mark gives for up to 128 spans.
        span_id = mark.encode() + bytes([index + 1]) if index < 127 else index.to_bytes(8)
        yield {
            "trace_id": mark.encode().ljust(16, b"."),
            "span_id": span_id,
            "parent_span_id": mark.encode() + b"\1" if index else b"",
            "name": attributes["gen_ai.operation.name"],
            "start_time_unix_nano": start + index * 10**6,
            "end_time_unix_nano": start + (index + 1 if index else spans) * 10**6,
            "attributes": attributes,
        }


class Requests:
    """An endless supply of serialized requests. Each trace gets a new random id, and a prompt like no other."""

    def __init__(self, spans_a_trace=8, traces_a_request=64, variety=25, turns=1):
        chance = random.Random(1)
        self.spans_a_trace, self.traces_a_request = spans_a_trace, traces_a_request
        self._templates = []
        for _ in range(variety):
            traces = [
                trace_spans(chance, number, spans_a_trace, chance.random() < FAILED_SHARE, turns)
                for number in range(traces_a_request)
            ]
            body = request_of([span for trace in traces for span in trace]).SerializeToString()
            starts, numbers = np.array([(found.start(), int(found[1])) for found in _MARK.finditer(body)]).T
            self._templates.append((np.frombuffer(body, np.uint8), starts[:, None] + np.arange(7), numbers))

    def trace_ids(self, body):
        spans = TraceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
        return [span.trace_id.hex() for span in spans[:: self.spans_a_trace]]

    def __iter__(self):
        return self

    def __next__(self):
        template, places, numbers = random.choice(self._templates)
        marks = np.frombuffer(base64.b64encode(random.randbytes(6 * self.traces_a_request)), np.uint8).reshape(-1, 8)
        body = template.copy()
        body[places] = marks[numbers, :7]
        return body.tobytes()
