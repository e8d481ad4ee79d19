"""Spring AI writes a prompt as the bare texts of its messages, so their roles have to be inferred from their order."""

from typing import Any

from sampler.otlp.records import Attributes
from sampler.reading.content.payload import decode
from sampler.reading.spans.events import INPUT, OUTPUT

# Spring AI writes these for a message without text: a tool's result, and usually the call before it.
_NO_TEXT = ("", "null")


def spring_messages(attributes: Attributes) -> Attributes:
    """Returns the call's messages under the standard keys, or nothing if its prompt is not in Spring AI's form."""
    texts = _texts(attributes["gen_ai.prompt"])
    if not texts:
        return {}
    messages: list[dict[str, str]] = []
    while texts:
        if (text := texts.pop()) in _NO_TEXT:
            del texts[-1:]
        else:
            # From the end, the user and the assistant take turns. What precedes the first turn is the system's.
            role = "user" if len(messages) % 2 == 0 else "assistant" if texts else "system"
            messages.append({"role": role, "content": text})
    found = {INPUT: messages[::-1]}
    if replies := _texts(attributes.get("gen_ai.completion")):
        found[OUTPUT] = [{"role": "assistant", "content": replies[0]}]
    return found


def _texts(value: Any) -> list[str]:
    if isinstance(value, str) and value.startswith('["') and value.endswith('"]'):
        # It looks like JSON, but quotes and line breaks in the texts are not escaped.
        decoded = decode(value)[0]
        value = decoded if isinstance(decoded, list) else value[2:-2].split('", "')
    return list(value) if isinstance(value, list) and all(isinstance(text, str) for text in value) else []
