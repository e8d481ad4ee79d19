"""Finds the messages, the plain text or the tool's own values inside the wrappers that frameworks record."""

import re
from typing import Any

from sampler.reading.content.hosted_tools import grounding_in
from sampler.reading.content.messages import Result, is_part, items_in, role_of, text_in
from sampler.reading.content.payload import as_text, data_in, decode, first

REQUEST_KEYS = (
    *("question", "query", "input", "user_input", "user_message", "user_query", "user_prompt", "prompt", "task"),
    *("message", "request", "query_str", "user_msg", "prompts", "text", "content", "contents"),
)
# A graph's state may hold its answer under one of these beside the working messages of its nodes.
FINAL_KEYS = ("final_answer", "final_output", "answer", "final_report")
ANSWER_KEYS = (
    *(*FINAL_KEYS, "output", "response", "result", "output_text", "generation", "reply", "raw", "completion"),
    *("text", "content", "message"),
)
_MESSAGE_KEYS = (
    *("messages", "contents", "choices", "generations", "candidates", "new_message", "message", "input", "output"),
    *("prompt", "prompts", "content", "response", "update", "request"),
)
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_METADATA = {"kwargs", "tags", "metadata", "sanitize_inputs_outputs", "input_str"}
_RESULT_KEYS = ("content", "result", "output", "value", "response")
_BESIDE_A_RESULT = {"type", "isError", "is_error", "status", "meta", "_meta", "structuredContent", "structured_content"}
_BESIDE_A_RESULT |= {"kwargs", "call_id", "id", "name", "result_type", "resultType"}
_CALL_WRAPPER_KEYS = {"args", "inputs", "outputs", "input_str"}
_RESULT_WRAPPER_KEYS = {"lc", "role", "type", *_RESULT_KEYS}
_MESSAGE_REPR = re.compile(r"content=(['\"])(.*)\1 (?:name|id|tool_call_id)='", re.DOTALL)
_DEEPEST = 5


def unwrap(value: Any) -> Any:
    """Returns the input or output of a decorated function or a LangChain run, without the wrapper around it."""
    if not isinstance(value, dict) or _CALL_WRAPPER_KEYS.isdisjoint(value):
        return value
    own = value.keys() - _METADATA
    if own == {"args"} and isinstance(args := value["args"], list):
        kwargs = value.get("kwargs")
        return (kwargs or {}) if not args else args[0] if len(args) == 1 and not kwargs else value
    if own in ({"inputs"}, {"outputs"}):
        return decode(value[own.pop()] or value.get("input_str"))[0]
    return data_in(value["input_str"]) if not own and "input_str" in value else value


def messages_in(value: Any, depth: int = 0) -> list[Any]:
    """Returns the messages as recorded, preceded by any system prompt that was stored beside them."""
    if depth > _DEEPEST:
        return []
    if isinstance(value, list):
        if value and (role_of(value[0]) or role_of(value[-1])):
            return value
        # A batch, or a list of choices: the first is the one that applications use.
        return messages_in(value[0], depth + 1) if value else []
    if not isinstance(value, dict):
        return []
    if role_of(value):
        return [value]
    for key in _MESSAGE_KEYS:
        if key in value and (found := messages_in(value[key], depth + 1)):
            return [*system_in(value), *grounding_in(value), *found]
    # ADK's live sessions keep what the model said aloud beside its content.
    spoken = first(value, ("output_transcription", "outputTranscription"))
    return [{"role": "assistant", "content": spoken.get("text")}] if isinstance(spoken, dict) else []


def system_in(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return []
    config = value.get("config")
    system = first(value, _SYSTEM_KEYS) or (isinstance(config, dict) and first(config, _SYSTEM_KEYS))
    if isinstance(system, dict):
        system = system.get("parts") or system.get("content")
    return [{"role": "system", "content": system}] if system else []


def plain_text(value: Any, keys: tuple[str, ...], depth: int = 0) -> str | None:
    """Returns the value if it is text, or else the text that it holds under one of `keys`."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value:
        if all(map(is_part, value)):
            return text_in(value)
        return plain_text(value[0], keys, depth + 1) if len(value) == 1 and depth < _DEEPEST else None
    if isinstance(value, dict) and depth < _DEEPEST:
        for key in keys:
            if key in value and (text := plain_text(value[key], keys, depth + 1)):
                return text
    return None


def tool_arguments(value: Any) -> str:
    data = unwrap(data_in(value))
    if isinstance(data, dict):
        if "calling" in data and "tool_string" in data:  # CrewAI
            data = data_in(as_text(data["calling"]).partition(" arguments=")[2] or data["tool_string"])
        elif data.get("type") == "tool_call" and "args" in data:  # LangChain
            data = data["args"]
    return as_text(data)


def result_layers(value: Any) -> list[Any]:
    """Lists a tool's result from its outermost wrapper to the value itself. Any layer may report a failure."""
    layers = [value]
    if isinstance(value, str) and not value.startswith(("{", "[", '"', "content=")):
        return layers
    for _ in range(2 * _DEEPEST):
        if (inner := _inside(layers[-1])) is layers[-1] or inner is None:
            break
        layers.append(inner)
    return layers


def tool_result(value: Any) -> str:
    return result_text(result_layers(value))


def result_text(layers: list[Any]) -> str:
    # Data that arrived as text is shown as the tool wrote it.
    was_text = len(layers) > 1 and isinstance(layers[-2], str) and not isinstance(layers[-1], str)
    return as_text(layers[-2] if was_text else layers[-1])


def _inside(value: Any) -> Any:
    if isinstance(value, str):
        match = _MESSAGE_REPR.match(value)
        return match[2] if match else data_in(value)
    if isinstance(value, list):
        if len(value) == 1 and role_of(value[0]) == "tool":
            return value[0]
        return text_in(value) if value and all(map(is_part, value)) else None
    if not isinstance(value, dict) or (len(value) > 1 and _RESULT_WRAPPER_KEYS.isdisjoint(value)):
        return None
    if role_of(value) == "tool":
        results = [item for item in items_in(value, "tool") if isinstance(item, Result)]
        return {"content": results[0].value or "", "is_error": results[0].flagged} if results else None
    for key in _RESULT_KEYS:
        if key in value and value.keys() - _BESIDE_A_RESULT == {key}:
            return value[key]
    return text_in([value]) if is_part(value) else None
