"""Builds spans in the OpenTelemetry and OpenInference dialects from OpenAI chat messages."""

import json

from judgecore.settings.reading import ReadingSettings
from sampler.otlp.records import Span
from sampler.reading import combine, prescan_part, read_trace

TRACE = "ab" * 16
DEFAULTS = ReadingSettings()


def span(number, attributes, *, parent=1, start=None, end=None, **fields):
    """Span 1 is the root, and the others follow one another inside it."""
    start = number * 10 if start is None else start
    end = (10**9 if number == 1 else start + 5) if end is None else end
    parent_id = f"{parent:016x}" if parent and number != 1 else ""
    return Span(TRACE, f"{number:016x}", parent_id, start_ns=start, end_ns=end, attributes=attributes, **fields)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def calls(call_id, name="lookup", arguments="{}"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def returns(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


class Otel:
    @staticmethod
    def agent():
        return {"gen_ai.operation.name": "invoke_agent"}

    @staticmethod
    def message(message):
        if message["role"] == "tool":
            part = {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
            return {"role": "tool", "parts": [part]}
        parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
        parts += [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", [])]
        return {"role": message["role"], "parts": parts}

    @classmethod
    def model(cls, prompt, reply):
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "desk-1",
            "gen_ai.input.messages": json.dumps([cls.message(message) for message in prompt]),
            "gen_ai.output.messages": json.dumps([cls.message(reply)]),
        }

    @staticmethod
    def tool(name, arguments, result, call_id=""):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }


class OpenInference:
    @staticmethod
    def agent():
        return {"openinference.span.kind": "AGENT"}

    @staticmethod
    def model(prompt, reply):
        attributes = {"openinference.span.kind": "LLM", "llm.model_name": "desk-1"}
        for side, messages in (("input", prompt), ("output", [reply])):
            for index, message in enumerate(messages):
                fields = {key: message[key] for key in ("role", "content", "tool_call_id") if message.get(key)}
                for position, call in enumerate(message.get("tool_calls", [])):
                    fields[f"tool_calls.{position}.tool_call.id"] = call["id"]
                    for key, value in call["function"].items():
                        fields[f"tool_calls.{position}.tool_call.function.{key}"] = value
                attributes |= {f"llm.{side}_messages.{index}.message.{key}": value for key, value in fields.items()}
        return attributes

    @staticmethod
    def tool(name, arguments, result, call_id=""):
        return {"openinference.span.kind": "TOOL", "tool.name": name, "input.value": arguments, "output.value": result}


def replay(messages, dialect=Otel, *, tool_spans=True, since=0):
    """The trace of an agent that handled the messages from `since` on."""
    spans = [span(1, dialect.agent())]
    for index, message in list(enumerate(messages))[since:]:
        if message["role"] == "assistant":
            spans.append(span(index + 2, dialect.model(messages[:index], message)))
        elif message["role"] == "tool" and tool_spans:
            call = messages[index - 1]["tool_calls"][0]
            attributes = dialect.tool(
                call["function"]["name"], call["function"]["arguments"], message["content"], call["id"]
            )
            spans.append(span(index + 2, attributes))
    if messages[-1]["role"] == "tool" and not tool_spans:
        # No model saw this result, so the agent's output is its only record.
        spans[0].attributes["output.value"] = json.dumps({"messages": messages})
    return spans


def read(spans, logs=(), reading=DEFAULTS):
    return read_trace(spans, logs, reading)


def prescan(spans, logs=(), reading=DEFAULTS):
    """With each span and record in a request of its own."""
    shares = [([one], []) for one in spans] + [([], [record]) for record in logs]
    return combine(prescan_part(*share, reading) for share in shares)


def by_trace(spans):
    traces = {}
    for one in sorted(spans, key=lambda one: one.start_ns):
        traces.setdefault(one.trace_id, []).append(one)
    return traces
