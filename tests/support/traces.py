"""Small agent traces in the OTel GenAI dialect, as OTLP messages."""

import hashlib
import json
import time

from judgecore.attributes import write_attributes
from sampler.otlp.records import TraceRequest

ROOT, TOOL, CHAT = "00000000000000a1", "00000000000000a2", "00000000000000a3"


def trace_id(key):
    return hashlib.blake2b(str(key).encode(), digest_size=16).hexdigest()


def _messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def agent_spans(key, *, failed=False, request=None, answer="It ships today.", at=None, attributes=None, state=""):
    """A root agent span, a tool span and a model span, in that order."""
    start = int((time.time() - 5 if at is None else at) * 1e9)
    content = {
        "gen_ai.input.messages": _messages("user", request or f"Where is order {key}?"),
        "gen_ai.output.messages": _messages("assistant", answer),
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_order",
        "gen_ai.tool.call.arguments": "{}",
        "gen_ai.tool.call.result": "Error: the order service timed out" if failed else '{"status": "packed"}',
    }
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "agent-model", **content}
    shape = [
        (ROOT, "", "invoke_agent", 0, 3, {"gen_ai.operation.name": "invoke_agent", **content, **(attributes or {})}),
        (TOOL, ROOT, "execute_tool find_order", 1, 2, tool),
        (CHAT, ROOT, "chat", 2, 3, chat),
    ]
    return [
        {
            "trace_id": bytes.fromhex(trace_id(key)),
            "span_id": bytes.fromhex(span_id),
            "parent_span_id": bytes.fromhex(parent),
            "name": name,
            "trace_state": state,
            "start_time_unix_nano": start and start + begin * 10**9,
            "end_time_unix_nano": start and start + end * 10**9,
            "attributes": values,
        }
        for span_id, parent, name, begin, end, values in shape
    ]


def request_of(spans, service="shop", scope="shop.agent"):
    request = TraceRequest()
    group = request.resource_spans.add()
    write_attributes(group.resource.attributes, {"service.name": service})
    target = group.scope_spans.add(scope={"name": scope}).spans
    for span in spans:
        fields = {name: value for name, value in span.items() if name != "attributes"}
        write_attributes(target.add(**fields).attributes, span["attributes"])
    return request


def agent_traces(keys, **options):
    return request_of([span for key in keys for span in agent_spans(key, **options)])
