"""Writes a transcript as the `messages` and `tools` of OpenAI's chat API, so that its request can be sent again."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from judgecore.trace import Message, OfferedTool, ToolCall, Transcript

# A transcript's history holds each earlier call as this text, and its result as a message of its own.
_CALL_IN_TEXT = re.compile(r"\[called (.+?) with (?:no arguments|(.*))\]", re.DOTALL)
_CHAT_ROLES = ("system", "user", "assistant")
_JSON_TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
_FIELD = re.compile(r"([^\s:?]+)(\??): (.*)", re.DOTALL)
_DEFINITION_NAME = re.compile(r"^[\w.-]+ (?=[{\"]|[a-z]+$)")
_QUOTED_OR_CHARACTER = re.compile(r'"(?:[^"\\]|\\.)*"|.', re.DOTALL)
_LONGEST_SIGNATURE = 20_000


def chat_messages(transcript: Transcript) -> list[dict[str, Any]]:
    """Returns the whole run as the outermost agent saw it, so a sub-agent is one call with its result."""
    said = [Message("system", transcript.system), *transcript.history, Message("user", transcript.request)]
    said_later = [*(step for step in transcript.steps if not step.depth), Message("assistant", transcript.answer)]
    messages: list[dict[str, Any]] = []
    for step in _with_calls_restored([*said, *said_later]):
        if isinstance(step, ToolCall):
            call_id, function = f"call_{len(messages)}", {"name": step.name, "arguments": _json_object(step.arguments)}
            call = {"id": call_id, "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": step.result})
        elif step.role in _CHAT_ROLES and (step.text or step.role == "user"):
            messages.append({"role": step.role, "content": step.text})
    return messages


def _with_calls_restored(steps: Sequence[Message | ToolCall]) -> list[Message | ToolCall]:
    """Gives each result to the oldest call that has none. The API refuses a call or a result that stands alone."""
    restored: list[Message | ToolCall] = []
    waiting: list[tuple[int, str, str]] = []
    for step in steps:
        if isinstance(step, Message) and step.role == "assistant" and (call := _CALL_IN_TEXT.fullmatch(step.text)):
            waiting.append((len(restored), call[1], call[2] or ""))
            restored.append(ToolCall(call[1], call[2] or "", "", False))
        elif isinstance(step, Message) and step.role == "tool" and waiting:
            index, name, arguments = waiting.pop(0)
            restored[index] = ToolCall(name, arguments, step.text, False)
        elif isinstance(step, Message) and step.role == "tool":
            restored.append(ToolCall("tool", "", step.text, False))
        else:
            waiting = waiting if isinstance(step, Message) and step.role == "assistant" else []
            restored.append(step)
    return restored


def _json_object(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(arguments), dict):
            return arguments
    return json.dumps({"input": arguments} if arguments else {}, ensure_ascii=False)


def chat_tools(transcript: Transcript) -> list[dict[str, Any]]:
    return [{"type": "function", "function": _function(tool)} for tool in transcript.tools]


@lru_cache(maxsize=256)
def _function(tool: OfferedTool) -> dict[str, Any]:
    """Only a signature of the parameters is stored. One that cannot be read back is given in the description."""
    if len(tool.parameters) <= _LONGEST_SIGNATURE:
        with suppress(ValueError, RecursionError):
            return {"name": tool.name, "description": tool.description, "parameters": _object_schema(tool.parameters)}
    description = f"{tool.description}\nParameters: {tool.parameters}".strip()
    return {"name": tool.name, "description": description, "parameters": {"type": "object", "properties": {}}}


def _object_schema(fields: str) -> dict[str, Any]:
    properties, required = {}, []
    for field in _split(fields, ", ") if fields else ():
        if not (match := _FIELD.fullmatch(field)):
            raise ValueError(field)
        name, optional, rest = match.groups()
        typed, *description = _split(rest, " (")
        kind, *default = _split(typed, " = ")
        properties[name] = _schema(kind)
        properties[name] |= {"default": json.loads(default[0])} if default else {}
        properties[name] |= {"description": " (".join(description)[:-1]} if description else {}
        required += [] if optional else [name]
    return {"type": "object", "properties": properties, "required": required}


def _schema(kind: str) -> dict[str, Any]:
    choices = list(_split(kind, "|"))
    if kind in _JSON_TYPES:
        return {"type": kind, "items": {}} if kind == "array" else {"type": kind}
    with suppress(ValueError):
        if not kind.startswith("{"):
            return {"enum": [json.loads(choice) for choice in choices]}
    if len(choices) > 1:
        return {"anyOf": [_schema(choice) for choice in choices]}
    if kind.endswith("[]"):
        return {"type": "array", "items": _schema(kind[1:-3] if kind.startswith("(") else kind[:-2])}
    if kind.startswith("{"):
        return _object_schema(kind[1:-1])
    return _schema(kind[named.end() :]) if (named := _DEFINITION_NAME.match(kind)) else {}


def _split(text: str, separator: str) -> Iterator[str]:
    """Splits the text where the separator is outside all brackets and quotes."""
    depth = start = 0
    for token in _QUOTED_OR_CHARACTER.finditer(text):
        if not depth and token.start() >= start and text.startswith(separator, token.start()):
            yield text[start : token.start()]
            start = token.start() + len(separator)
        depth += (token[0] in ("(", "{")) - (token[0] in (")", "}"))
    if depth:
        raise ValueError("The brackets do not match.")
    yield text[start:]
