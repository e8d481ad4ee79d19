"""One span, read in whichever dialects it speaks. Nothing is decoded until it is asked for."""

from dataclasses import dataclass, field
from typing import Any

from judgecore.settings.reading import Reading
from sampler.otlp import Attributes, Span
from sampler.reading.dialects import Keys, Kind
from sampler.reading.envelopes import ANSWER_KEYS, REQUEST_KEYS, messages_in, plain_text, system_in, unwrap
from sampler.reading.events import attributes_in
from sampler.reading.layout import Layout, layout_of
from sampler.reading.messages import is_part, role_of
from sampler.reading.payload import WITHHELD, as_text, decode, first

RUNS = (Kind.AGENT, Kind.CHAIN)
# ADK writes an empty object both when capture is off and on its tool spans.
_EMPTY = (*WITHHELD, "{}", "[]", "null")
_FAILED = ("error", "failure")
_SPAN_NAME_PREFIXES = ("execute_tool ", "tools/call ", "running tool: ", "Tool: ")


@dataclass(slots=True)
class Content:
    """One side of a span. `unrecognised` holds data in which neither messages nor plain text could be found."""

    messages: list[Any] = field(default_factory=list)
    unrecognised: Any = None
    is_cut: bool = False


@dataclass(slots=True, eq=False)
class Observation:
    span: Span
    kind: Kind
    attributes: Attributes
    layout: Layout
    input_keys: Keys
    output_keys: Keys

    def label(self, keys: Keys) -> str:
        """A name or an id, without the quotes that MLflow puts around it."""
        return as_text(first(self.attributes, keys)).strip('"')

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
        return self._content(self.output_keys, "assistant", ANSWER_KEYS)

    def tool_name(self) -> str:
        name = self.label(self.layout.keys.tool_name) or self.span.name
        for prefix in _SPAN_NAME_PREFIXES:
            name = name.removeprefix(prefix)
        return name or "tool"

    def arguments(self) -> Any:
        value = first(self.attributes, self.layout.keys.arguments)
        return self._tool_value(self.layout.keys.input) if value is None else value

    def result(self) -> Any:
        value = first(self.attributes, self.layout.keys.result)
        return self._tool_value(self.layout.keys.output) if value is None else value

    def error(self) -> str | None:
        """What the span itself says went wrong."""
        span, keys = self.span, self.layout.keys
        stated = first(self.attributes, keys.error)
        if not (span.is_error or stated or (keys.status and self.label(keys.status).lower() in _FAILED)):
            return None
        for event in reversed(span.events):
            if event.name == "exception":
                raised = (event.attributes.get(f"exception.{part}") for part in ("type", "message"))
                return ": ".join(as_text(part) for part in raised if part) or "error"
        message = span.status_message or as_text(self.attributes.get("langfuse.observation.status_message"))
        return ": ".join(filter(None, (as_text(stated), message))) or "error"

    def _tool_value(self, keys: Keys) -> Any:
        value = first(self.attributes, [key for key in keys if not key.startswith("gcp.")])
        if isinstance(value, list) and value and role_of(message := value[0]) and isinstance(message, dict):
            return first(message, ("content", "parts"))  # Strands records a tool's two sides as messages.
        return value

    def _content(self, keys: Keys, role: str, text_keys: Keys) -> Content:
        """The first of the span's copies that is whole and understood, or else the first of any sort."""
        fallback = None
        for key in keys:
            if key in self.layout.lists:
                content = Content(self.layout.unflatten(key, self.attributes), is_cut=key in self.layout.headless)
                if not any(message.keys() - {"role"} for message in content.messages):
                    continue
            elif (value := self.attributes[key]) in _EMPTY:
                continue
            else:
                content = self._read(value, role, text_keys)
            if content.messages and not content.is_cut:
                return content
            fallback = fallback or content
        return fallback or Content()

    def _read(self, value: Any, role: str, text_keys: Keys) -> Content:
        data, is_cut = decode(value)
        data = unwrap(data)
        is_reply = role == "assistant" and self.kind is Kind.MODEL
        # A graph's state may hold both its answer and the working messages of its nodes.
        text = plain_text(data, text_keys[:3]) if role == "assistant" and self.kind in RUNS else None
        if not text and (messages := messages_in(data)):
            return Content(messages, is_cut=is_cut)
        if isinstance(data, list) and data and all(map(is_part, data)):
            return Content([{"role": role, "content": data}], is_cut=is_cut)
        # A model's own JSON is its answer, to be shown whole.
        text = text or plain_text(data, ("choices", "generations", "text") if is_reply else text_keys)
        if text is None and is_reply:
            text = as_text(value)
        if text is None:
            return Content(unrecognised=data, is_cut=is_cut)
        system = system_in(data) if role == "user" else []
        return Content([*system, {"role": role, "content": text}], is_cut=is_cut)


def observe(span: Span, reading: Reading) -> Observation | None:
    """None for a span that has nothing to do with models, such as an HTTP request or a query."""
    attributes = span.attributes
    layout = layout_of(attributes)
    kind = layout.kind(attributes)
    if span.events and kind is not Kind.OTHER and (carried := attributes_in(span.events)):
        attributes = carried | attributes
        layout = layout_of(attributes)
        kind = layout.kind(attributes)
    input_keys, output_keys = layout.keys.input, layout.keys.output
    if reading.input_keys or reading.output_keys:
        own_inputs = tuple(key for key in reading.input_keys if key in attributes)
        own_outputs = tuple(key for key in reading.output_keys if key in attributes)
        input_keys, output_keys = own_inputs + input_keys, own_outputs + output_keys
        if (own_inputs or own_outputs) and kind in (None, Kind.OTHER):
            kind = Kind.AGENT
    # ADK adds a span that repeats the results of parallel calls.
    if kind is None or kind is Kind.OTHER or span.name.startswith("execute_tool (merged"):
        return None
    return Observation(span, kind, attributes, layout, input_keys, output_keys)
