"""Puts the chunks of a provider's or a framework's stream back together as the messages that they stand for."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from sampler.reading.content.hosted_tools import grounding_in
from sampler.reading.content.payload import as_text, first

Chunk = dict[str, Any]
Joiner = Callable[[list[Chunk]], list[Any]]

_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_VERCEL_PARTS = ("text-delta", "tool-input-available", "tool-output-available", "start-step", "finish-step")
_VERCEL_RESULTS = ("tool-result", "tool-error", "tool-output-available", "tool-output-error", "tool-input-error")
_BEDROCK_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}


def joiner_for(chunk: Chunk) -> Joiner | None:
    """Returns the function that joins chunks of this format, or None if the format is unknown."""
    kind = as_text(chunk.get("type"))
    if kind.startswith("response."):
        return _join_responses
    if kind.startswith(_ANTHROPIC_EVENTS):
        return _join_anthropic
    if kind == "AIMessageChunk":
        return _join_langchain
    if kind in _VERCEL_PARTS:
        return join_vercel
    if kind == "TEXT_MESSAGE_CONTENT":
        return _join_ag_ui
    if chunk.get("event_kind") in ("part_start", "part_delta"):
        return _join_pydantic_ai
    if not _BEDROCK_EVENTS.isdisjoint(chunk):
        return _join_bedrock
    if _choice(chunk).get("delta") is not None or chunk.get("object") == "chat.completion.chunk":
        return _join_chat
    # In the older Completions API, only its count of tokens tells an empty reply from the last chunk of a stream.
    if chunk.get("object") == "text_completion" and (_choice(chunk).get("text") or not chunk.get("usage")):
        return _join_chat
    return _join_gemini if "parts" in _dict(_candidate(chunk).get("content")) else None


def is_whole_reply(chunk: Chunk) -> bool:
    """Whether a chunk that was recorded alone may hold a whole reply, and not only the end of one."""
    if joiner_for(chunk) is _join_chat:
        choice = _choice(chunk)
        if choice.get("text"):
            return bool(choice.get("finish_reason") or chunk.get("usage"))
        return bool(choice.get("finish_reason") and _dict(choice.get("delta")).get("role"))
    # LangChain adds chunks up into one of the same type, and Gemini's chunks look like its whole replies.
    return chunk.get("type") in ("response.completed", "response.incomplete", "AIMessageChunk") or "candidates" in chunk


class _Reply:
    """A message being assembled. Text stays in pieces until the end, since adding to a long string copies it."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []
        self._calls: dict[str, Chunk] = {}

    def add(self, piece: Any) -> None:
        if piece:
            self._pieces.append(piece)

    def add_to_call(self, index: Any, call_id: Any, name: Any, arguments: Any) -> None:
        key = as_text(call_id if index is None else index) or next(reversed(self._calls), "")
        call = self._calls.setdefault(key, {"id": None, "name": None, "arguments": []})
        call["id"], call["name"] = call["id"] or call_id, call["name"] or name
        call["arguments"].append(as_text(arguments))

    def messages(self) -> list[Any]:
        content: list[Any] = []
        for is_text, group in groupby(self._pieces, lambda piece: isinstance(piece, str)):
            pieces = list(group)
            content += ["".join(pieces)] if is_text else pieces
        calls = [call | {"arguments": "".join(call["arguments"])} for call in self._calls.values()]
        return [{"role": "assistant", "content": content, "tool_calls": calls}] if content or calls else []


def _join_chat(chunks: list[Chunk]) -> list[Any]:
    messages, reply = [], _Reply()
    for choice in map(_choice, chunks):
        delta = _dict(choice.get("delta")) or {"content": choice.get("text")}
        reply.add(as_text(first(delta, ("content", "refusal")) or _dict(delta.get("audio")).get("transcript")))
        for call in _dicts(delta.get("tool_calls")):
            function = _dict(call.get("function"))
            reply.add_to_call(call.get("index"), call.get("id"), function.get("name"), function.get("arguments"))
        # An agent passes on the chunks of one completion after another.
        if choice.get("finish_reason"):
            messages += reply.messages()
            reply = _Reply()
    return messages + reply.messages()


def _join_responses(events: list[Chunk]) -> list[Any]:
    """An item's last event repeats it whole, so the deltas count only where the application passed on nothing else."""
    messages: list[Any] = []
    items: list[Any] = []
    reply = _Reply()
    for event in events:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta", "response.output_audio_transcript.delta"):
            reply.add(as_text(event.get("delta")))
        elif kind == "response.output_item.done":
            items.append(event.get("item"))
            reply = _Reply()
        elif kind in ("response.completed", "response.incomplete", "response.done"):
            messages += _dicts(_dict(event.get("response")).get("output")) or items + reply.messages()
            items, reply = [], _Reply()
    return messages + items + reply.messages()


def _join_anthropic(events: list[Chunk]) -> list[Any]:
    replies: list[dict[str, tuple[Chunk, list[str]]]] = [{}]
    for event in events:
        kind, index, delta = event.get("type"), as_text(event.get("index")), _dict(event.get("delta"))
        if kind == "message_start":
            replies.append({})
        elif kind == "content_block_start":
            replies[-1][index] = (_dict(event.get("content_block")), [])
        elif kind == "content_block_delta" and delta.get("type") in ("text_delta", "input_json_delta"):
            _, pieces = replies[-1].setdefault(index, ({"type": "text" if "text" in delta else "thinking"}, []))
            pieces.append(as_text(first(delta, ("text", "partial_json"))))
    messages = []
    for blocks in replies:
        reply = _Reply()
        for block, pieces in blocks.values():
            if block.get("type") == "text":
                reply.add(as_text(block.get("text")) + "".join(pieces))
            else:
                reply.add(block | {"input": "".join(pieces)} if any(pieces) else block)
        messages += reply.messages()
    return messages


def _join_bedrock(events: list[Chunk]) -> list[Any]:
    messages, reply = [], _Reply()
    for event in events:
        block = _dict(first(event, ("contentBlockStart", "contentBlockDelta")))
        piece = _dict(first(block, ("start", "delta")))
        reply.add(as_text(piece.get("text")))
        if call := _dict(piece.get("toolUse")):
            reply.add_to_call(
                block.get("contentBlockIndex"), call.get("toolUseId"), call.get("name"), call.get("input")
            )
        if "messageStop" in event:
            messages += reply.messages()
            reply = _Reply()
    return messages + reply.messages()


def join_vercel(parts: list[Chunk]) -> list[Any]:
    """Joins the parts of the Vercel AI SDK's streams, whose names differ from one version to the next."""
    messages, reply = [], _Reply()
    for event in parts:
        # Mastra keeps the same fields under `payload`.
        kind, part = event.get("type"), _dict(event.get("payload")) or event
        call_id = part.get("toolCallId")
        if kind == "text-delta":
            reply.add(as_text(first(part, ("delta", "text", "textDelta"))))
        elif kind in ("tool-call", "tool-input-available", "tool-input-error"):
            reply.add_to_call(None, call_id, part.get("toolName"), first(part, ("input", "args")))
        if kind in _VERCEL_RESULTS and not part.get("preliminary"):
            value, failed = first(part, ("output", "result", "errorText", "error")), as_text(kind).endswith("error")
            messages += [*reply.messages(), _tool_message(call_id, value, failed)]
            reply = _Reply()
    return messages + reply.messages()


def _join_ag_ui(events: list[Chunk]) -> list[Any]:
    messages, reply = [], _Reply()
    for event in events:
        kind, call_id = event.get("type"), event.get("toolCallId")
        if kind == "TEXT_MESSAGE_CONTENT":
            reply.add(as_text(event.get("delta")))
        elif kind in ("TOOL_CALL_START", "TOOL_CALL_ARGS"):
            reply.add_to_call(None, call_id, event.get("toolCallName"), event.get("delta"))
        elif kind in ("TEXT_MESSAGE_START", "TOOL_CALL_RESULT"):
            messages += reply.messages() + ([_tool_message(call_id, event.get("content"))] if call_id else [])
            reply = _Reply()
    return messages + reply.messages()


def _join_pydantic_ai(events: list[Chunk]) -> list[Any]:
    """Pydantic AI gives tools their own spans, so only the text of the last response is taken from its events."""
    reply = _Reply()
    for event in events:
        part, delta = _dict(event.get("part")), _dict(event.get("delta"))
        if event.get("event_kind") == "function_tool_result":
            reply = _Reply()
        elif event.get("event_kind") == "part_start" and part.get("part_kind") == "text":
            reply.add(as_text(part.get("content")))
        elif delta.get("part_delta_kind") == "text":
            reply.add(as_text(delta.get("content_delta")))
    return reply.messages()


def _tool_message(call_id: Any, value: Any, failed: bool = False) -> Chunk:
    return {"role": "tool", "tool_call_id": call_id, "content": as_text(value), "is_error": failed}


def _join_gemini(chunks: list[Chunk]) -> list[Any]:
    reply = _Reply()
    grounding: list[Chunk] = []
    for chunk in chunks:
        for part in _dicts(_dict(_candidate(chunk).get("content")).get("parts")):
            reply.add(part["text"] if isinstance(part.get("text"), str) and not part.get("thought") else part)
        grounding = grounding_in(_candidate(chunk)) or grounding
    return grounding + reply.messages()


def _join_langchain(chunks: list[Chunk]) -> list[Any]:
    """LangGraph streams whole messages, such as a tool's result, between the chunks of its models."""
    messages: list[Any] = []
    reply = _Reply()
    blocks: dict[str, Chunk] = {}
    for chunk in chunks:
        is_chunk = chunk.get("type") == "AIMessageChunk"
        if is_chunk:
            content = chunk.get("content")
            for part in content if isinstance(content, list) else [content]:
                _add_langchain_part(reply, blocks, part)
            reply.add(as_text(_dict(_dict(chunk.get("additional_kwargs")).get("audio")).get("transcript")))
            for call in _dicts(chunk.get("tool_call_chunks", chunk.get("tool_calls"))):
                # The arguments of a tool that the provider runs come both here and in its block.
                if "partial_json" not in blocks.get(as_text(call.get("index")), ()) or call.get("name"):
                    reply.add_to_call(call.get("index"), call.get("id"), call.get("name"), call.get("args"))
        if not is_chunk or chunk.get("chunk_position") == "last":
            messages += reply.messages() if is_chunk else [*reply.messages(), chunk]
            reply, blocks = _Reply(), {}
    return messages + reply.messages()


def _add_langchain_part(reply: _Reply, blocks: dict[str, Chunk], part: Any) -> None:
    if not isinstance(part, dict):
        reply.add(as_text(part))
    elif (kind := part.get("type")) == "text":
        reply.add(as_text(part.get("text")))
    elif kind == "input_json_delta":
        if block := blocks.get(as_text(part.get("index"))):
            block["partial_json"] += as_text(part.get("partial_json"))
    elif kind in ("server_tool_use", "mcp_tool_use"):
        reply.add(blocks.setdefault(as_text(part.get("index")), {"partial_json": ""} | part))
    elif kind not in ("tool_use", "function_call", "tool_call_chunk"):
        reply.add(part)


def _choice(chunk: Chunk) -> Chunk:
    """Of several choices, the first is the one that applications use."""
    return next((choice for choice in _dicts(chunk.get("choices")) if not choice.get("index")), {})


def _candidate(chunk: Chunk) -> Chunk:
    return next(iter(_dicts(chunk.get("candidates"))), {})


def _dict(value: Any) -> Chunk:
    return value if isinstance(value, dict) else {}


def _dicts(value: Any) -> list[Chunk]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
