"""Gives access to one span's input, output and errors, whatever its dialect. Values are decoded only on demand."""

import re
from dataclasses import dataclass, field
from typing import Any

from judgecore.settings.reading import ReadingSettings
from sampler.otlp.records import Attributes, Span
from sampler.reading.content.envelopes import (
    ANSWER_KEYS,
    FINAL_KEYS,
    REQUEST_KEYS,
    messages_in,
    plain_text,
    system_in,
    unwrap,
)
from sampler.reading.content.hosted_tools import may_hold_hosted_tools
from sampler.reading.content.messages import ENCODED, MessagePart, is_part, items_in, role_of
from sampler.reading.content.payload import WITHHELD, as_text, decode, first
from sampler.reading.content.spring import spring_messages
from sampler.reading.content.streams import streamed_messages
from sampler.reading.content.truncation import is_at_a_limit
from sampler.reading.spans.dialects import (
    AGENT,
    CHAIN,
    CHECK,
    GOOGLE_ADK,
    MODEL,
    OPENLLMETRY,
    OTHER,
    RETRIEVER,
    Keys,
    SpanKind,
)
from sampler.reading.spans.events import INPUT, OUTPUT, attributes_in, packed_in
from sampler.reading.spans.layout import Layout, layout_of

RUNS = (AGENT, CHAIN)
BACKGROUND = (RETRIEVER, CHECK)
# ADK writes an empty object both when capture is off and on its tool spans.
_EMPTY = (*WITHHELD, "{}", "[]", "null")
_ADK_MODEL_KEYS = GOOGLE_ADK.input + GOOGLE_ADK.output
_FAILED = ("error", "ERROR", "failure", True)
# Python's rendering of an object, such as `Reply(text='...')` or `<generator object ...>`.
_OBJECT_DUMP = re.compile(r"\[?[A-Z][\w.]{1,60}\(\w+=|\[?\{'\w+': |\w{1,40}=['\"\[]|<[\w.]{1,80}(?:>$| object )")
_SPAN_NAME_PREFIXES = ("execute_tool ", "tools/call ", "running tool: ", "Tool: ")


@dataclass(slots=True)
class Content:
    """The input or output of a span. `unrecognised` holds data in which no messages or plain text were found."""

    messages: list[Any] = field(default_factory=list)
    unrecognised: Any = None
    is_cut: bool = False
    # The span recorded a stream. Its messages are the pieces put together, and there are none if pieces are missing.
    is_stream: bool = False

    def items(self, default_role: str, start: int = 0) -> list[MessagePart]:
        return [item for message in self.messages[start:] for item in items_in(message, default_role)]


@dataclass(slots=True, eq=False)
class Observation:
    span: Span
    kind: SpanKind
    attributes: Attributes
    layout: Layout
    input_keys: Keys
    output_keys: Keys

    def label(self, keys: Keys) -> str:
        """Returns a name or an id, without the quotes that MLflow puts around it."""
        return as_text(first(self.attributes, keys)).strip('"') if keys else ""

    def raw(self, keys: Keys) -> str:
        """Returns all values under the keys as one text, which is cheaper to search than to decode."""
        text = ""
        for key in keys:
            if members := self.layout.members.get(key):
                text += "".join([*members, *[f"{self.attributes[member]}" for member in members]])
            else:
                text += str(self.attributes[key])
        return text

    def has_input(self) -> bool:
        return any(self.attributes.get(key, key) not in _EMPTY for key in self.input_keys)

    def input(self) -> Content:
        content = self._content(self.input_keys, "user", REQUEST_KEYS)
        if system := first(self.attributes, self.layout.keys.system):
            parts = decode(system)[0]
            messages = messages_in(parts) or [
                {"role": "system", "content": parts if isinstance(parts, list) else system}
            ]
            content.messages = messages + content.messages
        return content

    def output(self) -> Content:
        answer = first(self.attributes, self.layout.keys.answer)
        calls = self.attributes.get("ai.response.toolCalls")
        if (answer is not None or calls) and self.output_keys == self.layout.keys.output:
            return Content([{"role": "assistant", "content": as_text(answer), "tool_calls": calls}])
        keys = self.output_keys
        # A flattened reply leaves out what hosted tools gave, and an agent's lists all that was said along the way.
        if len(keys) > 1 and self.layout.lists and (self.kind in RUNS or may_hold_hosted_tools(self.raw(keys))):
            keys = tuple(sorted(keys, key=self.layout.lists.__contains__))
        return self._content(keys, "assistant", ANSWER_KEYS)

    def has_empty_output(self) -> bool:
        """Whether the span recorded a reply with nothing in it, as against recording no reply."""
        keys = self.output_keys + self.layout.keys.answer
        return any(key in self.layout.lists or self.attributes[key] == "" for key in keys)

    def tool_name(self) -> str:
        name = self.label(self.layout.keys.tool_name) or self.span.name
        for prefix in _SPAN_NAME_PREFIXES:
            name = name.removeprefix(prefix)
        return name or "tool"

    def arguments(self) -> Any:
        return self._tool_value(self.layout.keys.arguments, self.layout.keys.input)

    def result(self) -> Any:
        return self._tool_value(self.layout.keys.result, self.layout.keys.output)

    def has_failed(self) -> bool:
        """Whether the span's status or error attributes say that it failed."""
        keys = self.layout.keys
        if self.span.is_error or (keys.error and first(self.attributes, keys.error)):
            return True
        return bool(keys.status) and any(self.attributes[key] in _FAILED for key in keys.status)

    def error_text(self) -> str:
        """Returns the exception or error message that the span recorded, even if its status is not an error."""
        for event in reversed(self.span.events):
            if event.name == "exception":
                raised = (event.attributes.get(f"exception.{part}") for part in ("type", "message"))
                return ": ".join(as_text(part) for part in raised if part)
        message = self.span.status_message or as_text(self.attributes.get("langfuse.observation.status_message"))
        if stated := self.layout.keys.error and self.label(self.layout.keys.error):
            return f"{stated}: {message}" if message else stated
        return message

    def _tool_value(self, tool_keys: Keys, keys: Keys) -> Any:
        if (value := first(self.attributes, tool_keys)) is not None:
            return value
        value = first(self.attributes, [key for key in keys if key not in _ADK_MODEL_KEYS])
        if isinstance(value, list) and value and role_of(message := value[0]) and isinstance(message, dict):
            return first(message, ("content", "parts"))  # Strands records a tool's two sides as messages.
        return value

    def _content(self, keys: Keys, role: str, text_keys: Keys) -> Content:
        """Returns the first complete copy of the span's content, or else the best of the incomplete ones."""
        fallbacks: list[Content] = []
        for key in keys:
            if key in self.layout.lists:
                content = Content(self.layout.unflatten(key, self.attributes))
                if not any(message.keys() - {"role"} for message in content.messages):
                    continue
                if key in OPENLLMETRY.input:
                    content.messages = [message | {ENCODED: True} for message in content.messages]
                # OpenInference flattens only the first of a chain's messages.
                is_whole = self.kind is MODEL and not (self.layout.may_be_incomplete or self.span.dropped_attributes)
                # An SDK that drops the attributes set last loses the reply, and the end of a long prompt before it.
                content.is_cut = bool(self.span.dropped_attributes) and not self.output_keys
            elif (value := self.attributes[key]) in _EMPTY:
                continue
            else:
                content = self._read(value, role, text_keys, is_json=key in (INPUT, OUTPUT))
                is_whole = bool(content.messages) and not content.is_cut and not fallbacks
            if is_whole:
                return content
            fallbacks.append(content)
        return max(fallbacks, key=_completeness, default=Content())

    def _read(self, value: Any, role: str, text_keys: Keys, *, is_json: bool) -> Content:
        data, is_cut = decode(value)
        data = unwrap(data)
        is_reply = role == "assistant" and self.kind is MODEL
        if role == "assistant" and (streamed := streamed_messages(data, self.span, is_model=is_reply)) is not None:
            return Content(streamed, is_cut=is_cut, is_stream=True)
        if is_cut and not (is_json or messages_in(data) or is_at_a_limit(value)):
            data, is_cut = value, False  # Users and models write broken JSON too.
        text = plain_text(data, FINAL_KEYS) if role == "assistant" and self.kind in RUNS else None
        if not text and (messages := messages_in(data)):
            return Content(messages, is_cut=is_cut)
        if isinstance(data, list) and data and all(map(is_part, data)):
            return Content([{"role": role, "content": data}], is_cut=is_cut)
        # A model's own JSON is its answer, to be shown whole.
        text = text or plain_text(data, ("choices", "generations", "text") if is_reply else text_keys)
        if text is None and is_reply:
            text = as_text(value)
        elif text is None and role == "assistant" and _holds_an_empty_answer(data):
            text = ""
        if text is None or (self.kind in RUNS and _OBJECT_DUMP.match(text)):
            return Content(unrecognised=data, is_cut=is_cut)
        system = system_in(data) if role == "user" else []
        return Content([*system, {"role": role, "content": text}], is_cut=is_cut)


def _holds_an_empty_answer(data: Any) -> bool:
    return isinstance(data, dict) and not any(data.values()) and any(data.get(key) == "" for key in ANSWER_KEYS)


def _completeness(content: Content) -> tuple[bool, int, bool]:
    return bool(content.messages) and not content.is_cut, len(content.messages), content.is_stream


def observe(span: Span, reading: ReadingSettings) -> Observation | None:
    """Returns None for a span that has nothing to do with models, such as an HTTP request or a query."""
    attributes = span.attributes
    layout = layout_of(attributes)
    kind = layout.kind(attributes)
    events = packed_in(attributes["events"]) if kind is MODEL and "events" in attributes else span.events
    if events and kind is not OTHER and (carried := attributes_in(events)):
        attributes = carried | attributes
        layout = layout_of(attributes)
        kind = layout.kind(attributes)
    if kind is MODEL and "gen_ai.prompt" in attributes and (spring := spring_messages(attributes)):
        attributes = spring | attributes
        layout = layout_of(attributes)
    input_keys, output_keys = layout.keys.input, layout.keys.output
    if reading.input_keys or reading.output_keys:
        own_inputs = tuple(key for key in reading.input_keys if key in attributes)
        own_outputs = tuple(key for key in reading.output_keys if key in attributes)
        input_keys, output_keys = own_inputs + input_keys, own_outputs + output_keys
        if (own_inputs or own_outputs) and kind in (None, OTHER):
            kind = AGENT
    # ADK adds a span that repeats the results of parallel calls.
    if kind is None or kind is OTHER or span.name.startswith("execute_tool (merged"):
        return None
    return Observation(span, kind, attributes, layout, input_keys, output_keys)
