"""Turns the rows of a gold set, regression set or file of pairs into items that can be judged."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from judgecore.errors import UserError
from judgecore.settings.reading import ReadingSettings
from judgecore.trace import Message, Scope, Skip, ToolCall, Transcript
from sampler.otlp.records import Span
from sampler.reading import read_trace
from sampler.reading.content.messages import role_of
from sampler.reading.content.payload import encodable
from sampler.reading.spans.events import INPUT, OUTPUT
from worker.evals.chat_export import chat_messages, chat_tools
from worker.evals.rows import FileRow, NotRows, read_rows, row_of

Dataset = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

MAX_ITEMS = 100_000
_ANNOTATOR_COLUMN = re.compile(r"(?:human|annotator)_?(\d{1,9})")
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool")
_PLACEHOLDER_REPLY = '[{"role": "assistant", "content": "The answer"}]'


@dataclass(frozen=True, slots=True)
class DatasetItem:
    """The text is as the file has it, not yet masked. In a pair, the transcript's answer is `output_a`.

    `human` and `annotators` hold labels as people spelled them. `annotators` is keyed by the annotator's number.
    `weight` is the traffic that a labelled trace stands for, and `trace_id` lets erasure find its judges' replies.
    """

    id: str
    place: str
    transcript: Transcript
    output_b: str | None = None
    human: str = ""
    annotators: dict[int, str] = field(default_factory=dict)
    note: str = ""
    weight: float = 1.0
    trace_id: str | None = None
    # Someone chose to label this trace in the console, and the queue did not draw it.
    hand_picked: bool = False


def label_weight(sampling_probability: float, offer_probability: float | None) -> float:
    """A trace that someone chose to label has no `offer_probability`, and counts as if it was sure to be offered."""
    return 1 / (sampling_probability * (offer_probability or 1))


def read_items(dataset: Dataset, *, pairs: bool = False) -> list[DatasetItem]:
    """Reads a file, or rows given as mappings. A bad row raises a UserError that says where it is."""
    required = ("input", "output_a", "output_b") if pairs else ("input", "output")
    items: dict[str, DatasetItem] = {}
    for number, row in numbered_rows(dataset, required):
        item = item_of(row, number, required)
        if item.id in items:
            raise UserError(f"{item.place}: the id {item.id!r} is also that of {items[item.id].place}. Change one.")
        items[item.id] = item
    return list(items.values())


def numbered_rows(dataset: Dataset, required: tuple[str, ...]) -> Iterator[tuple[int, FileRow]]:
    if isinstance(dataset, str | os.PathLike):
        name, rows = str(dataset), read_rows(Path(dataset), required)
    else:
        name, rows = "The data set", (row_of(record, f"row {number}") for number, record in enumerate(dataset, 1))
    number = 0
    for number, row in enumerate(rows, 1):
        if number > MAX_ITEMS:
            raise UserError(f"{name} has more than {MAX_ITEMS:,} rows. Split it, or take a sample of its rows.")
        yield number, row
    if not number:
        raise UserError(f"{name} has no rows.")


def item_of(row: FileRow, number: int, required: tuple[str, ...]) -> DatasetItem:
    """The second of the `required` columns holds the answer."""
    place, cells = row
    if missing := [name for name in required if name not in cells]:
        error = NotRows if number == 1 and len(missing) == len(required) else UserError
        raise error(f"{place}: no {' or '.join(missing)}. Every row needs {', '.join(required)}.")
    origin = _origin(cells, place)
    answer = _text(cells[required[1]])
    if origin.messages is not None and origin.messages != (origin.transcript and chat_messages(origin.transcript)):
        cells, answer = _from_messages(cells, origin.messages, origin.transcript, answer, place)
    transcript = replace(_transcript(cells, origin.transcript, place), answer=answer)
    if origin.tools is not None and origin.tools != chat_tools(transcript):
        transcript = replace(transcript, tools=_chat([{"role": "user", "content": "Hello"}], place, origin.tools).tools)
    return DatasetItem(
        id=cell_text(cells.get("id")) or cell_text(cells.get("trace_id")) or str(number),
        place=place,
        transcript=transcript,
        output_b=_text(cells["output_b"]) if "output_b" in required else None,
        human=cell_text(cells.get("human")) or cell_text(cells.get("human_label")),
        annotators=_annotators(cells),
        note=cell_text(cells.get("note")) or cell_text(cells.get("notes")),
        weight=label_weight(origin.sampling_probability, origin.offer_probability),
        trace_id=origin.trace_id,
        hand_picked="offer_probability" in cells and origin.offer_probability is None,
    )


class _Origin(BaseModel):
    """An exported row has these too: the trace as the judge saw it and as a chat, and its chance of being labelled."""

    # A key that someone added to the transcript would otherwise be silently ignored.
    model_config = ConfigDict(extra="forbid")

    trace_id: str | None = Field(None, pattern=r"^[0-9a-f]+$")
    transcript: Transcript | None = None
    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    sampling_probability: float = Field(1, ge=1e-9, le=1)
    offer_probability: float | None = Field(None, ge=1e-9, le=1)


def _origin(cells: dict[str, Any], place: str) -> _Origin:
    transcript = cells.get("transcript")
    is_exported = "offer_probability" in cells or (isinstance(transcript, dict) and "request" in transcript)
    try:
        return _Origin.model_validate({key: cells[key] for key in _Origin.model_fields if is_exported and key in cells})
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"][:2]))
        raise UserError(f"{place}: {key}: {detail['msg']}. Correct it, or export the file again.") from None


def _from_messages(
    cells: dict[str, Any], messages: list[dict[str, Any]], exported: Transcript | None, output: str, place: str
) -> tuple[dict[str, Any], str]:
    """Messages that differ from the recording are a new run. Returns the row with them as its input, and the answer."""
    messages = [message | {"role": cell_text(message.get("role")).lower()} for message in messages]
    if not (messages and all(message["role"] in _CHAT_ROLES for message in messages)):
        raise UserError(f"{place}: each of the messages needs one of the roles {', '.join(_CHAT_ROLES)}.")
    run = _chat(messages, place)
    if exported and run == _chat(chat_messages(exported), place):
        return cells, output
    asked = (run.request, exported and exported.request, *(each.text for each in run.history if each.role == "user"))
    if cell_text(cells["input"]) not in [text.strip() for text in asked if text]:
        raise UserError(f"{place}: the input is not among the user's messages. Change both, or remove `messages`.")
    # The recorded answer must not stand in for that of a new run, even if the new run gave none.
    if exported and output == exported.answer:
        last = run.steps[-1] if run.steps else None
        output = last.text if isinstance(last, Message) and last.role == "assistant" else ""
    return cells | {"input": messages}, output


def _transcript(cells: dict[str, Any], exported: Transcript | None, place: str) -> Transcript:
    """Each column that the row has takes the place of that part of its `exported` transcript."""
    has_calls = bool(cell_text(cells.get("tool_calls")))
    if exported and _text(cells["input"]) == exported.request:
        transcript = exported
    else:
        transcript = _conversation(cells["input"], place)
        if not transcript.request.strip():
            raise UserError(f"{place}: the input is empty. Fill it in, or remove the row.")
        if exported:
            transcript = _with_input(exported, transcript, isinstance(cells["input"], list), has_calls, place)
    if has_calls:
        transcript = _with_calls(transcript, _tool_calls(cells["tool_calls"], place), place)
    elif "tool_calls" in cells and exported and exported.tool_calls:
        raise UserError(
            f"{place}: tool_calls is empty, and the transcript has calls. Write [] for none, or remove the column."
        )
    if "context" in cells:
        passages = map(_text, context if isinstance(context := cells["context"], list) else [context])
        transcript = replace(transcript, retrieved=tuple(passage for passage in passages if passage.strip()))
    reference, model = (
        cell_text(cells.get(name, getattr(transcript, name))) or None for name in ("reference", "model")
    )
    return replace(transcript, reference=reference, model=model)


def _with_input(exported: Transcript, given: Transcript, is_chat: bool, has_calls: bool, place: str) -> Transcript:
    if is_chat:
        exported = replace(_without_steps(exported), system=given.system or exported.system)
        return replace(exported, request=given.request, history=given.history, steps=given.steps)
    if exported.steps and not has_calls:
        raise UserError(
            f"{place}: the input is not the request that the transcript's steps answered. "
            "Give the new run's tool_calls, or remove the transcript."
        )
    return replace(exported, request=given.request)


def _with_calls(transcript: Transcript, calls: tuple[ToolCall, ...], place: str) -> Transcript:
    if calls == tuple(ToolCall(old.name, old.arguments, old.result, old.failed) for old in transcript.tool_calls):
        return transcript
    if any(map(_is_from_the_user, transcript.steps)):
        raise UserError(
            f"{place}: the user wrote again between the recorded calls, so it is unclear where the new tool_calls "
            "belong. Write the whole conversation as chat messages in `input`, or change the transcript's `steps`."
        )
    return replace(_without_steps(transcript), steps=calls)


def _without_steps(transcript: Transcript) -> Transcript:
    """Removes the steps, with the passages that their calls retrieved and the sub-agents that they started."""
    results = [call.result for call in transcript.tool_calls]
    retrieved = tuple(passage for passage in transcript.retrieved if not any(passage in result for result in results))
    return replace(transcript, steps=(), retrieved=retrieved, other_agents=(), answered_by="", turn_starts=())


def _text(value: Any) -> str:
    # A data frame's empty cell is NaN.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    # A string from Python may hold half a surrogate pair, which no request can carry.
    return encodable(str(value))


def cell_text(value: Any) -> str:
    """Returns a cell as text, without the white space around it."""
    return _text(value).strip()


def _conversation(given: Any, place: str) -> Transcript:
    """The input is the request itself, or chat messages, which are read as the prompt of a traced model call is."""
    if not (isinstance(given, list) and all(map(role_of, given))):
        return Transcript(request=_text(given))
    transcript = _chat(given, place)
    steps = list(transcript.steps)
    # A logged chat ends with the answer that was given then, and the row's own output takes its place.
    while steps and isinstance(steps[-1], Message):
        steps.pop()
    return replace(transcript, steps=tuple(steps))


def _chat(messages: list[Any], place: str, tools: list[Any] | None = None) -> Transcript:
    attributes = {"gen_ai.operation.name": "chat", INPUT: _text(messages), OUTPUT: _PLACEHOLDER_REPLY}
    attributes |= {"gen_ai.tool.definitions": _text(tools)} if tools else {}
    trace = read_trace([Span("", "", attributes=attributes)], [], ReadingSettings())
    if isinstance(trace, Skip):
        raise UserError(f'{place}: the input holds no request. Give it a message with the role "user".')
    return trace.transcript


def in_scope(transcript: Transcript, scope: Scope) -> Transcript:
    """A conversation rubric judges a row's earlier messages too, so they become numbered turns, as in live traffic."""
    if scope == "trace" or transcript.turn_starts:
        return transcript
    said = (*transcript.history, Message("user", transcript.request))
    first = next(index for index, message in enumerate(said) if message.role == "user")
    steps = (*said[first + 1 :], *transcript.steps)
    starts = tuple(index for index, step in enumerate(steps) if _is_from_the_user(step))
    return replace(transcript, history=said[:first], request=said[first].text, steps=steps, turn_starts=starts)


def _is_from_the_user(step: Message | ToolCall) -> bool:
    return isinstance(step, Message) and step.role == "user" and not step.depth


class _GivenCall(BaseModel):
    """An unknown key is refused, since it may hold the arguments or the result under another name."""

    model_config = ConfigDict(extra="forbid")

    name: str
    arguments: Any = None
    result: Any = None
    failed: bool = False


_GIVEN_CALLS = TypeAdapter(list[_GivenCall])


def _tool_calls(given: Any, place: str) -> tuple[ToolCall, ...]:
    try:
        calls = _GIVEN_CALLS.validate_json(cell_text(given))
    except ValidationError as error:
        unknown = (detail["loc"][-1] for detail in error.errors() if detail["type"] == "extra_forbidden")
        advice = next((f" Rename or remove the key {key!r}." for key in unknown), "")
        raise UserError(
            f'{place}: tool_calls must be a JSON list such as [{{"name": "search", "arguments": "...", '
            f'"result": "...", "failed": false}}].{advice}'
        ) from None
    return tuple(ToolCall(call.name, _text(call.arguments), _text(call.result), call.failed) for call in calls)


def _annotators(cells: dict[str, Any]) -> dict[int, str]:
    if isinstance(listed := cells.get("annotators"), list):
        given = dict(enumerate(listed, 1))
    else:
        given = {int(match[1]): cell for name, cell in cells.items() if (match := _ANNOTATOR_COLUMN.fullmatch(name))}
    return {number: label for number, cell in given.items() if (label := cell_text(cell))}
