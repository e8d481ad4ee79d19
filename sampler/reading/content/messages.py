"""Parses a chat message of any provider or framework. The format is told from the message, not from the dialect."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sampler.reading.content.hosted_tools import hosted_blocks, is_hosted
from sampler.reading.content.payload import as_text, decode, first


@dataclass(slots=True)
class Turn:
    role: str
    text: str


@dataclass(slots=True)
class CallPart:
    id: str
    name: str
    arguments: Any


@dataclass(slots=True)
class Result:
    """A tool's result. `flagged` is true if the message itself marks the call as failed."""

    id: str
    name: str
    value: Any
    flagged: bool = False


MessagePart = Turn | CallPart | Result

# This key marks a message whose source writes content blocks as JSON text. In other messages, JSON is just text.
ENCODED = "blocks_may_be_json"
_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("tool", "function", "ipython", "tool-response", "toolmessage", "functionmessage"), "tool"),
}
_CALLS = {"tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "server_tool_call"}
_CALLS |= {"server_tool_use", "mcp_tool_use"}
_RESULTS = {"tool_call_response", "tool_result", "tool-result", "tool-error", "function_call_output", "function_result"}
_RESULTS |= {"custom_tool_call_output", "server_tool_call_response"}
_HIDDEN = {"reasoning", "thinking", "redacted_thinking", "reasoningContent", "cachePoint", "compaction"}
# These parts hold only metadata of the provider or the framework.
_METADATA = {"container_upload", "fallback", "mcp_tool_listing", "step-start", "cache_breakpoint", "source"}
_MEDIA = {"image", "image_url", "input_image", "image-url", "audio", "input_audio", "video", "document", "file"}
_MEDIA |= {"input_file", "blob", "uri", "binary", "media", "inline_data", "inlineData", "file_data", "fileData"}
_MEDIA |= {"output_audio"}
_ONLY_MEDIA = re.compile(rf"(?:\[(?:{'|'.join(sorted(_MEDIA))}|application)(?:/[^\]\s]+)?\]\s*)+")
# Gemini and Bedrock give a part no type, but one key that holds it.
_HELD_CALLS = ("function_call", "functionCall", "toolUse")
_HELD_RESULTS = ("function_response", "functionResponse", "toolResult")
_CALL_LISTS = {"tool_calls", "toolCalls", "additional_kwargs", "function_call"}
_IDS = ("tool_call_id", "call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_NAMES = ("name", "toolName", "tool_name", "tool.name")
_ARGUMENTS = ("partial_json", "arguments", "args", "input", "tool.args", "server_tool_call")
_VALUES = ("response", "result", "output", "content", "error", "server_tool_call_response")
_CONTENTS = ("parts", "contents", "content", "text", "refusal")
_TRANSCRIPTIONS = ("audio_transcription", "audioTranscription")
# Mastra writes these in the place of a prompt's calls and results, which its tool spans hold in full.
_TOOL_PLACEHOLDER = re.compile(r"\[tool(?:-result)?: [\w.-]{1,100}\]")


def role_of(message: Any) -> str | None:
    """Returns None if the value is not a message."""
    if not isinstance(message, dict):
        is_pair = isinstance(message, list) and len(message) == 2 and isinstance(message[0], str)
        return _ROLES.get(message[0]) if is_pair else None
    if "lc" in message and isinstance(path := message.get("id"), list) and path:
        return _ROLES.get(as_text(path[-1]).lower())
    if role := message.get("role"):
        known = _ROLES.get(role := as_text(role)) or _ROLES.get(role.lower().removeprefix("messagerole."))
        return known or ("assistant" if "content" in message or "contents" in message else None)
    if "type" not in message:
        return "assistant" if "tool.name" in message else None
    if (kind := as_text(message["type"])) in _RESULTS:
        return "tool"
    if kind in _CALLS or is_hosted(kind) or kind == "reasoning" or "tool.name" in message:
        return "assistant"
    return _ROLES.get(kind.lower()) if "content" in message or "data" in message else None


def items_in(message: Any, default_role: str) -> list[MessagePart]:
    stated_role = role_of(message)
    role = stated_role or default_role
    if not isinstance(message, dict):
        return _read_content(message[1] if stated_role else message, role)
    if "role" not in message:
        if isinstance(inner := message.get("kwargs") or message.get("data"), dict):
            message = inner
        elif message.get("type") == "reasoning":
            return []
        elif (blocks := hosted_blocks(message)) is not None:
            return _read_content(blocks, "assistant")
        elif as_text(message.get("type")).lower() not in _ROLES and not isinstance(part := _read_part(message), str):
            return [part]
    elif message["role"] == "tool-call":
        return []  # smolagents restates the calls of the reply before.
    content = first(message, _CONTENTS)
    if role == "tool" or (role == "user" and message.get("tool_call_id")):
        return _read_tool_message(message, content)
    if isinstance(content, str) and (role == "assistant" or ENCODED in message):
        content = _decoded_blocks(content, role)
    if role != "assistant":
        return _read_content(content, role)
    content = content or _media_beside(message)
    if _CALL_LISTS.isdisjoint(message) or not (calls := _requested_calls(message)):
        return _read_content(content, role)
    spoken = [] if content in ('""', "null") else _read_content(content, role)
    # A call may be listed both among the content blocks and beside them. One that has its result keeps its place.
    done = {item.id for item in spoken if isinstance(item, Result)}
    in_place = [item for item in spoken if not isinstance(item, CallPart) or item.id in done]
    placed = {item.id for item in in_place if isinstance(item, CallPart)}
    others = [call for call in calls if call.id not in placed]
    return [*(call for call in others if call.id in done), *in_place, *(call for call in others if call.id not in done)]


def _media_beside(message: dict[str, Any]) -> list[Any] | None:
    """An audio reply, an image reply or a refusal has no content, and is kept in a field of its own."""
    extra = message.get("additional_kwargs")
    for fields in (message, extra) if isinstance(extra, dict) else (message,):
        if isinstance(audio := fields.get("audio"), dict):
            return [audio | {"type": "audio"}]
        if fields.get("images"):
            return [{"type": "image"}]
        if fields.get("refusal"):
            return [fields["refusal"]]
    return None


def text_in(content: Any) -> str:
    return "\n".join(item.text for item in _read_content(content, "") if isinstance(item, Turn))


def is_only_media(text: str) -> bool:
    """Whether a message that was read holds only the placeholders of images, sounds or files."""
    return bool(_ONLY_MEDIA.fullmatch(text))


def is_part(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "type" in value:
        kind = as_text(value["type"])
        has_text = kind.endswith("text") and ("text" in value or "content" in value)
        is_about_a_tool = kind in _CALLS or kind in _RESULTS or is_hosted(kind)
        return has_text or is_about_a_tool or kind in _HIDDEN or _is_media(kind, value)
    return len(value) == 1 and next(iter(value)) in ("text", "json", "image", *_HELD_CALLS, *_HELD_RESULTS, *_HIDDEN)


def _is_media(kind: str, part: dict[str, Any]) -> bool:
    """A directory listing also says `"type": "file"`, so a part counts as media only if it has data or a source."""
    return kind in _MEDIA and not part.keys().isdisjoint((kind, "data", "source", "content", "image_url", "file_id"))


def _read_tool_message(message: dict[str, Any], content: Any) -> list[MessagePart]:
    if isinstance(content, dict) and content.get("type") == "function":
        return []  # Langfuse lists the definitions of the available tools as tool messages.
    parts = decode(content)[0] if isinstance(content, str) and content.startswith("[{") else content
    if isinstance(parts, list):
        read = (_read_part(part) for part in parts if isinstance(part, dict))
        if results := [part for part in read if isinstance(part, Result)]:
            return [*results]
        if parts and isinstance(parts[0], dict) and parts[0].get("type") == "function":
            return []  # Koog repeats the call as a tool message.
    return [] if _is_tool_placeholder(content) else [_result(message, content)]


def _is_tool_placeholder(content: Any) -> bool:
    text = text_in(content) if isinstance(content, list) else content
    return isinstance(text, str) and text.startswith("[tool") and not _TOOL_PLACEHOLDER.sub("", text).strip()


def _decoded_blocks(content: str, role: str) -> Any:
    if not (content.startswith('[{"') and isinstance(parts := decode(content)[0], list)):
        return content
    are_calls = role == "assistant" and all(isinstance(p, dict) and p.get("type") == "function" for p in parts)
    return parts if are_calls or (all(map(is_part, parts)) and _read_content(parts, role)) else content


def _requested_calls(message: dict[str, Any]) -> list[CallPart]:
    extra = message.get("additional_kwargs")
    calls = first(message, ("tool_calls", "toolCalls")) or (isinstance(extra, dict) and extra.get("tool_calls"))
    calls = decode(calls)[0] if calls else [message.get("function_call")]
    return [_call(call) for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def _read_content(content: Any, role: str) -> list[MessagePart]:
    if isinstance(content, str):
        return _turn(role, content)
    # Nearly every message is one piece of text.
    only = content[0] if isinstance(content, list) and len(content) == 1 else None
    if isinstance(only, dict) and only.get("type") == "text":
        return _turn(role, as_text(first(only, ("text", "content"))))
    items: list[MessagePart] = []
    texts: list[str] = []
    start, is_cited = 0, False
    for part in chain.from_iterable(map(_blocks, content if isinstance(content, list) else [content])):
        read = _read_part(part) if isinstance(part, dict) else as_text(part)
        if isinstance(read, str):
            # Anthropic starts a new block wherever a citation starts or ends, in the middle of a sentence too.
            was_cited, is_cited = is_cited, isinstance(part, dict) and bool(part.get("citations"))
            if was_cited or is_cited:
                texts.append(read)
            elif read.strip():
                texts += ["\n", read] if texts else [read]
            continue
        items.append(read)
        if role == "assistant" and isinstance(read, Result):
            # The provider ran a tool in the middle of the reply, and the words so far only announced it.
            items[start:start] = _turn(role, "".join(texts))
            start, texts = len(items), []
    # Text goes before the tool calls that it announces, and after the tool results that it came with.
    start = len(items) if items and isinstance(items[-1], Result) else start
    items[start:start] = _turn(role, "".join(texts))
    return items


def _blocks(part: Any) -> list[Any]:
    return blocks if isinstance(part, dict) and (blocks := hosted_blocks(part)) is not None else [part]


def _turn(role: str, text: str) -> list[MessagePart]:
    if role == "assistant" and "[tool: " in text:
        text = _TOOL_PLACEHOLDER.sub("", text).strip()
    return [Turn(role, text)] if text.strip() else []


def _read_part(part: dict[str, Any]) -> str | CallPart | Result:
    kind = as_text(part.get("type") or part.get("block_type"))
    if kind.endswith("text") or kind == "refusal":
        return as_text(first(part, ("text", "content", "refusal")))
    if kind in _RESULTS:
        return _result(part, first(part, _VALUES))
    if kind in _CALLS or (kind == "function" and "function" in part) or "tool.name" in part:
        return _call(part)
    if kind in _HIDDEN or kind in _METADATA or part.get("thought") or not _HIDDEN.isdisjoint(part):
        return ""
    for key, held in part.items():
        if isinstance(held, dict):
            if key in _HELD_CALLS:
                return _call(held)
            if key in _HELD_RESULTS:
                return _result(held, first(held, _VALUES))
            if key in _TRANSCRIPTIONS:
                return as_text(held.get("text"))
            if key in _MEDIA and not kind and not first(part, _TRANSCRIPTIONS):
                return _media(key, held)
    if kind in _MEDIA:
        return _media(kind, part)
    return as_text(first(part, ("text", "json")) or (None if "text" in part else part))


def _media(kind: str, part: dict[str, Any]) -> str:
    if transcript := part.get("transcript"):
        return as_text(transcript)
    described = first(part, ("mime_type", "mimeType", "mediaType", "media_type", "modality")) or kind
    return f"[{as_text(described).removeprefix('input_').removeprefix('output_').removesuffix('_url')[:60]}]"


def _call(call: dict[str, Any]) -> CallPart:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    # LangChain names every call through a provider's MCP connector `remote_mcp`, and keeps the tool's name aside.
    extras = call.get("extras")
    name = (isinstance(extras, dict) and extras.get("tool_name")) or first(function, _NAMES)
    return CallPart(as_text(first(call, _IDS)), as_text(name), first(function, _ARGUMENTS))


def _result(holder: dict[str, Any], value: Any) -> Result:
    flagged = holder.get("is_error") or holder.get("isError") or holder.get("status") == "error"
    flagged = flagged or holder.get("type") == "tool-error"
    return Result(as_text(first(holder, _IDS)), as_text(first(holder, _NAMES)), value, bool(flagged))
