"""Reads the messages that OpenTelemetry's conventions put in span events or log records."""

from typing import Any

from sampler.otlp.records import Attributes, Event, LogRecord
from sampler.reading.content.messages import ENCODED
from sampler.reading.content.payload import as_text, decode, first

INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
MESSAGE_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
# These carry the same keys that a span would.
_DETAILS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")


def as_event(record: LogRecord) -> Event | None:
    """Returns None for a log record that is not about a model call."""
    if not record.event_name.startswith("gen_ai."):
        return None
    body = decode(record.body)[0]
    attributes = record.attributes | body if isinstance(body, dict) else record.attributes
    return Event(record.event_name, record.time_ns, attributes, record.dropped_attributes)


def packed_in(value: Any) -> list[Event]:
    """Pydantic AI's first format writes all of a call's events into one attribute."""
    listed = decode(value)[0]
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return [Event(as_text(entry.get("event.name")), 0, entry) for entry in entries]


def message_in(event: Event) -> dict[str, Any]:
    fields = event.attributes
    # Semantic Kernel and Azure's SDKs put the whole message in one attribute.
    if isinstance(packed := decode(fields.get("gen_ai.event.content"))[0], dict):
        fields = packed
    if isinstance(inner := fields.get("message"), dict):
        fields = inner
    content = first(fields, ("content", "message"))
    # Google's instrumentation puts a whole message in the place of the content.
    if isinstance(content, dict) and "parts" in content:
        content = content["parts"]
    return {**fields, "role": MESSAGE_ROLES.get(event.name, "assistant"), "content": content, ENCODED: True}


def attributes_in(events: list[Event]) -> Attributes:
    """Returns the events' content under the attribute keys that it would have on a span."""
    found: Attributes = {}
    inputs, outputs = [], []
    for event in events:
        if event.name in MESSAGE_ROLES:
            inputs.append(message_in(event))
        elif event.name == _CHOICE:
            outputs.append(message_in(event))
        elif event.name in _DETAILS:
            found |= event.attributes
    # When content capture is off, the events are still sent, but they are empty.
    if any(message["content"] for message in inputs + outputs):
        found |= {key: messages for key, messages in ((INPUT, inputs), (OUTPUT, outputs[:1])) if messages}
    return found
