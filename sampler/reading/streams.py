"""Recognises a streamed reply in what a span recorded as its output, in whatever form a decorator left it."""

import re
from itertools import pairwise
from typing import Any

from sampler.otlp import Event, Span
from sampler.reading.chunks import Chunk, is_whole_reply, joiner_for
from sampler.reading.messages import role_of
from sampler.reading.payload import as_text, data_in, decode, first

# How Python and JavaScript print an object that has yet to be read, and how Python prints the SDKs' chunks.
_PRINTED_OBJECT = re.compile(
    r"<[\w.]{1,200} object (?:\S{1,300} )?at 0x\w+>$|<\w{0,40}(?:generator|Stream|Response|Iterator)\w{0,40}>$"
    r"|<\w{0,40}Response[^\n]{0,20}\[[^\n]{0,300}>$|\[object \w{1,40}\]$|\[?\(?\w{1,60}(?:Chunk|Event)\(\w+="
)
_OPENS_EVENTS = re.compile(r"(?:(?:event|id|retry|): ?[^\n]{0,200}\n+){0,4}data:")
_EVENT_DATA = re.compile(r"^data: ?(.*?)\r?$", re.MULTILINE)
_EVENT_FIELDS = ("data:", "event:", "id:", "retry:", ":")
# Keys under which an application's own chunks hold their text. The first ones are used for nothing else.
_ONLY_FOR_PIECES = ("token", "delta", "chunk", "textDelta")
_PIECE_KEYS = (*_ONLY_FOR_PIECES, "content", "text", "answer", "response", "message", "data")
_SPOKEN_TYPE = re.compile(r"^$|text|token|content|chunk|answer|message|^delta$", re.IGNORECASE)
_SENTENCE_ENDS = tuple(".!?:\n。！？")  # noqa: RUF001


def streamed_messages(value: Any, span: Span, *, is_model: bool) -> list[Any] | None:
    """None if the value is not a stream, and no messages if it is one whose reply cannot be put together."""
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
    for separator in ("", "\n"):
        if (messages := _from_text(separator.join(value), is_model=is_model)) is not None:
            return messages
    return _from_pieces(value) if was_yielded else None


def _is_printed_object(value: Any) -> bool:
    return isinstance(value, str) and bool(_PRINTED_OBJECT.match(value))


def _from_text(text: str, *, is_model: bool) -> list[Any] | None:
    if text.startswith("{") and "\n" in text:
        lines = [line for line in text.split("\n") if line.strip()]
        if isinstance(data_in(lines[0]), dict):
            return _from_chunks(list(map(data_in, lines)), is_surely_streamed=False, is_model=is_model)
        return None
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


def _from_chunks(listed: list[Any], *, is_surely_streamed: bool, is_model: bool) -> list[Any] | None:
    chunks = [chunk for chunk in map(_unwrapped, listed) if chunk]
    if joiner := next(filter(None, map(joiner_for, chunks)), None):
        return joiner(chunks)
    if is_model or not chunks:
        return [] if is_surely_streamed else None
    if (messages := _from_agent_events(chunks)) is not None:
        return messages
    pieces = [_piece(chunk) for chunk in chunks]
    is_named_so = sum(not chunk.keys().isdisjoint(_ONLY_FOR_PIECES) for chunk in chunks) * 2 > len(chunks) > 1
    if all(role_of(chunk) for chunk in chunks) and not _are_fragments(chunks, pieces):
        return None
    if is_surely_streamed or (is_named_so and max(map(len, chunks)) <= 3) or _are_fragments(chunks, pieces):
        return _from_pieces(pieces)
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


def _are_fragments(chunks: list[Chunk], pieces: list[str]) -> bool:
    """Whole messages and whole blocks of text end their sentences, and most of a stream's pieces do not."""
    if not all(_is_text_alone(chunk) for chunk in chunks):
        return False
    unfinished = sum(not piece.endswith(_SENTENCE_ENDS) for piece in pieces[:-1])
    return len(pieces) > 2 and unfinished * 2 > len(pieces) - 1


def _is_text_alone(chunk: Chunk) -> bool:
    if "done" in chunk:  # Ollama
        return "message" in chunk or "response" in chunk
    is_spoken = chunk.get("role", "assistant") == "assistant" and bool(_SPOKEN_TYPE.search(as_text(chunk.get("type"))))
    fields = {key for key, held in chunk.items() if held is not None} - {"role", "type", "id", "index"}
    return is_spoken and fields in ({"content"}, {"text"}) and isinstance(chunk[fields.pop()], str)


def _piece(chunk: Chunk) -> str:
    """The text in a chunk of an application's own making. One that reports progress or sources has none."""
    kind = as_text(first(chunk, ("type", "event")))
    value = first(chunk, _PIECE_KEYS) if _SPOKEN_TYPE.search(kind) else None
    value = first(value, _PIECE_KEYS) if isinstance(value, dict) else value
    return value if isinstance(value, str) else ""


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
    for key in ("kwargs", "data", "chunk"):
        if isinstance(inner := value.get(key), dict) and joiner_for(inner):
            return inner
    return value
