"""Recognises a streamed reply in what a span recorded as its output, in whatever form a decorator left it."""

import re
from itertools import pairwise
from typing import Any

import orjson

from sampler.otlp.records import Event, Span
from sampler.reading.content.messages import role_of
from sampler.reading.content.payload import as_text, data_in, decode, first
from sampler.reading.content.stream_chunks import Chunk, is_whole_reply, join_vercel, joiner_for

# How Python and JavaScript print an object that has yet to be read, and how Python prints the SDKs' chunks.
_PRINTED_OBJECT = re.compile(
    r"<[\w.]{1,200} object (?:\S{1,300} )?at 0x\w+>$|<\w{0,40}(?:generator|Stream|Response|Iterator)\w{0,40}>$"
    r"|<\w{0,40}Response[^\n]{0,20}\[[^\n]{0,300}>$|\[object \w{1,40}\]$|b['\"](?:data|event): "
    r"|\[?\(?(?:\w{1,60}Chunk|\w{0,40}(?:Raw|Response|Stream|Delta)\w{0,40}Event)\(\w+="
)
_OPENS_EVENTS = re.compile(r"(?:(?:event|id|retry|): ?[^\n]{0,200}\n+){0,4}data:")
_BETWEEN_OBJECTS = re.compile(r'\n|(?<=\})(?=\{"\w+":)')
_EVENT_DATA = re.compile(r"^data: ?(.*?)\r?$", re.MULTILINE)
_EVENT_FIELDS = ("data:", "event:", "id:", "retry:", ":")
# Before version 5, the Vercel AI SDK streamed lines of a one-character code and JSON, such as 0:"Hello".
_OPENS_CODED_LINES = re.compile(r'0:"|f:\{"messageId"|[9b]:\{"toolCallId"|g:"|[28]:\[\{')
_CODED_LINE = re.compile(r'[0-9a-k]:["\[{]')
_CODED_PARTS = {"9": "tool-call", "a": "tool-result"}
# Keys under which an application's own chunks hold their text. The first ones are used for nothing else.
_ONLY_FOR_PIECES = ("token", "delta", "chunk", "textDelta", "contentBlockDelta")
_PIECE_KEYS = (*_ONLY_FOR_PIECES, "content", "text", "answer", "response", "message", "data")
_BESIDE_A_PIECE = {"role", "type", "event", "id", "index", "done", "model", "created_at"}
# Agno and LlamaIndex label each piece with these.
_BESIDE_A_PIECE |= {"run_id", "session_id", "agent_id", "agent_name", "content_type", "current_agent_name"}
_SPOKEN_TYPE = re.compile(r"^$|text|token|content|chunk|answer|message|^delta$", re.IGNORECASE)
_UNSPOKEN_TYPE = re.compile(r"reason|think|thought|tool|error|status|progress|debug|source", re.IGNORECASE)
_SENTENCE_ENDS = tuple(".!?:\n。！？")  # noqa: RUF001


def streamed_messages(value: Any, span: Span, *, is_model: bool) -> list[Any] | None:
    """Returns None if the value is not a stream, and no messages if it is a stream that cannot be reassembled."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "role" in value[0]:
        return None
    # MLflow adds an event for each thing that a generator gives.
    events = [event for event in span.events if event.name.startswith("mlflow.chunk.item.")]
    messages = _from_value(value, was_yielded=bool(events), is_model=is_model)
    if messages or len(events) < 2 or isinstance(value, list):
        return messages
    if messages is None and value != _yielded(events[-1]):
        return None
    # The output is only the last chunk, so the events are the one record of the others.
    if span.dropped_events:
        return []
    return _from_value(list(map(_yielded, events)), was_yielded=True, is_model=is_model) or messages


def _yielded(event: Event) -> Any:
    return decode(event.attributes.get("mlflow.chunk.value"))[0]


def _from_value(value: Any, *, was_yielded: bool, is_model: bool) -> list[Any] | None:
    if isinstance(value, dict):
        if is_model and "candidates" in value:
            return None
        if joiner := joiner_for(chunk := _unwrapped(value)):
            return joiner([chunk]) if is_whole_reply(chunk) else []
        # A web framework's streaming response, or an object that holds a generator.
        return [] if "body_iterator" in value or _is_printed_object(value.get("response")) else None
    if isinstance(value, str):
        return [] if _is_printed_object(value) else _from_text(value, is_model=is_model)
    if not isinstance(value, list) or not value:
        return None
    if not all(isinstance(piece, str) for piece in value):
        return _from_chunks(value, is_surely_streamed=was_yielded, is_model=is_model)
    if _is_printed_object(value[0]):
        return []
    for separator in ("", "\n"):
        if (messages := _from_text(separator.join(value), is_model=is_model)) is not None:
            return messages
    return _from_pieces(value) if was_yielded or _are_spaced(value) else None


def _is_printed_object(value: Any) -> bool:
    return isinstance(value, str) and bool(_PRINTED_OBJECT.match(value))


def _from_text(text: str, *, is_model: bool) -> list[Any] | None:
    if text.startswith(('["data: ', '["event: ')):
        return []  # A list that was whole would have been decoded.
    if text.startswith("{"):
        lines = [line for line in _BETWEEN_OBJECTS.split(text) if line.strip()]
        if not isinstance(data_in(lines[0]), dict):
            return None
        messages = _from_chunks(list(map(data_in, lines)), is_surely_streamed=False, is_model=is_model)
        # A last line that stops short was cut, and the end of the reply with it.
        is_cut = decode(lines[-1])[1] or not isinstance(data_in(lines[-1]), dict)
        return [] if messages and is_cut else messages
    if not is_model and _OPENS_CODED_LINES.match(text):
        return _from_coded_lines([line for line in text.split("\n") if line.strip()])
    if not _OPENS_EVENTS.match(text):
        return None
    if not all(line.startswith(_EVENT_FIELDS) for line in text.split("\n") if line.strip()):
        return None
    decoded = [decode(event) for event in _EVENT_DATA.findall(text) if event != "[DONE]"]
    if any(is_cut for _, is_cut in decoded):
        return []
    # A model may well be asked to write server-sent events, so from it only a provider's chunks count.
    if not is_model and not any(isinstance(data, dict) for data, _ in decoded):
        return _from_pieces([as_text(data) for data, _ in decoded]) if "\n\n" in text.replace("\r", "") else None
    return _from_chunks([data for data, _ in decoded], is_surely_streamed=not is_model, is_model=is_model)


def _from_coded_lines(lines: list[str]) -> list[Any] | None:
    if not all(map(_CODED_LINE.match, lines[:-1])):
        return None
    parts = []
    for line in lines:
        try:
            data = orjson.loads(line[2:])
        except orjson.JSONDecodeError:
            return [] if len(lines) > 1 else None
        fields = data if isinstance(data, dict) else {"text": data}
        parts.append(fields | {"type": "text-delta" if line[0] == "0" else _CODED_PARTS.get(line[0])})
    return join_vercel(parts)


def _from_chunks(listed: list[Any], *, is_surely_streamed: bool, is_model: bool) -> list[Any] | None:
    chunks = [chunk for chunk in map(_unwrapped, listed) if chunk]
    if joiner := next(filter(None, map(joiner_for, chunks)), None):
        return joiner(chunks)
    if not chunks:
        return [] if is_surely_streamed else None
    # A model's own JSON is its answer, whatever it looks like.
    if is_model and not (is_surely_streamed or all("role" in chunk for chunk in chunks)):
        return None
    if (messages := _from_agent_events(chunks)) is not None:
        return messages
    are_messages = all(map(role_of, chunks))
    if _are_fragments(chunks) or (is_surely_streamed and not are_messages):
        return _from_pieces([_text_in(chunk) or "" for chunk in chunks])
    return None


def _from_agent_events(chunks: list[Chunk]) -> list[Any] | None:
    if all("author" in chunk and ("invocation_id" in chunk or "invocationId" in chunk) for chunk in chunks):
        # ADK follows its partial events with one that holds them all.
        return [chunk["content"] for chunk in chunks if chunk.get("content") and not chunk.get("partial")]
    # LangGraph streams its whole state after each step, or each node's update to it.
    if len(chunks) > 1 and all(isinstance(chunk.get("messages"), list) for chunk in chunks):
        return list(chunks[-1]["messages"])
    updates = [update for chunk in chunks if len(chunk) == 1 for update in chunk.values() if isinstance(update, dict)]
    lists = [update["messages"] for update in updates if isinstance(update.get("messages"), list)]
    return [message for messages in lists for message in messages] if lists and "update" not in chunks[0] else None


def _are_fragments(chunks: list[Chunk]) -> bool:
    """Whether a list holds the pieces of one text, and is not an answer that is itself a list."""
    bare = [chunk for chunk in chunks if _is_text_alone(chunk)]
    is_about_others = any(role_of(chunk) for chunk in chunks if not _is_text_alone(chunk))
    if len(bare) < 2 or len(bare) * 2 <= len(chunks) or is_about_others:
        return False
    if not bare[0].keys().isdisjoint(_ONLY_FOR_PIECES):
        return True
    pieces = [piece for piece in map(_text_in, bare) if piece]
    if bare[0].keys().isdisjoint(("role", "type", "done")):
        return _are_spaced(pieces)
    # Whole messages and whole blocks of text end a sentence, and the next starts one.
    breaks = [earlier.endswith(_SENTENCE_ENDS) or later[0].isupper() for earlier, later in pairwise(pieces)]
    return sum(breaks) * 2 < len(breaks)


def _are_spaced(pieces: list[str]) -> bool:
    """The spaces between words fall at the edges of a stream's pieces, and not of a list's items."""
    return len(pieces) > 2 and sum(piece != piece.strip(" ") for piece in pieces) * 5 >= len(pieces)


def _is_text_alone(chunk: Chunk) -> bool:
    fields = {key for key, held in chunk.items() if held is not None} - _BESIDE_A_PIECE
    if "delta" in fields:
        fields -= {"response", "raw", "tool_calls"}  # LlamaIndex repeats the text so far beside each piece.
    is_spoken = role_of(chunk) in (None, "assistant") and len(fields) == 1
    return is_spoken and _text_in(chunk) is not None


def _text_in(chunk: Chunk) -> str | None:
    """Returns the text in a chunk of an application's own format. Chunks that report progress or sources have none."""
    kind = as_text(first(chunk, ("type", "event")))
    value: Any = chunk if _SPOKEN_TYPE.search(kind) and not _UNSPOKEN_TYPE.search(kind) else None
    while isinstance(value, dict):
        value = next((value[key] for key in _PIECE_KEYS if value.get(key) is not None), None)
    return value if isinstance(value, str) else None


def _from_pieces(pieces: list[str]) -> list[Any]:
    pieces = [piece for piece in pieces if piece]
    # Some frameworks give all the text so far in each piece, and some end with the whole.
    is_growing = len(pieces) > 2 and all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    is_repeated = len(pieces) > 2 and pieces[-1] == "".join(pieces[:-1])
    text = pieces[-1] if is_repeated or (is_growing and pieces[0] != pieces[-1]) else "".join(pieces)
    return [{"role": "assistant", "content": text}] if text else []


def _unwrapped(value: Any) -> Chunk:
    """LangGraph pairs a chunk with its metadata, and SDKs' helpers and LangChain's serialiser put it in a wrapper."""
    if isinstance(value, list) and len(value) == 2:
        value = value[1] if isinstance(value[0], str) else value[0]
        value = value[0] if isinstance(value, list) and value else value
    if not isinstance(value, dict):
        return {}
    inner = value
    while isinstance(inner := first(inner, ("kwargs", "data", "chunk", "event")), dict):
        if joiner_for(inner):
            return inner
    return value
