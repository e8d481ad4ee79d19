"""Reads a judge's reply. Only the schema's fields count, and only when the whole reply is that one object."""

import re
from typing import Any, NamedTuple

import orjson

from rubrics.format import NO_DISQUALIFIER

_VERDICT_KEY = re.compile(r'"verdict"\s*:')
_OPENING_FENCE = re.compile(r"```[A-Za-z]*")


class MalformedReply(Exception):
    """Its message never quotes the reply, which may repeat trace text."""


class ParsedReply(NamedTuple):
    justification: str
    disqualifier: str | None
    verdict: str
    confidence: float


def reply_fields(text: str) -> dict[str, Any]:
    body = text.strip()
    if fence := _OPENING_FENCE.match(body):
        body = body[fence.end() :].removesuffix("```")
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        raise MalformedReply("the reply is not one JSON object" if body else "the reply is empty")
    return fields


def read_failing_turn(text: str, turn_count: int) -> int | None:
    """A verdict stands even if its turn is left out, or is not one of the conversation's."""
    turn = reply_fields(text).get("failing_turn") if turn_count else None
    return turn if type(turn) is int and 1 <= turn <= turn_count else None


def read_reply(text: str, schema: dict[str, Any]) -> ParsedReply:
    fields = reply_fields(text)
    if len(_VERDICT_KEY.findall(text)) > 1:
        raise MalformedReply("the reply gives more than one verdict")
    justification, confidence = fields.get("justification"), fields.get("confidence")
    if not isinstance(justification, str) or not justification.strip():
        raise MalformedReply("`justification` is missing or empty")
    if isinstance(confidence, bool) or not isinstance(confidence, int | float) or not 0 <= confidence <= 1:
        raise MalformedReply("`confidence` is not a number from 0 to 1")
    disqualifier = _choice(fields, schema, "disqualifier") if "disqualifier" in schema["properties"] else None
    return ParsedReply(
        justification.strip(),
        None if disqualifier == NO_DISQUALIFIER else disqualifier,
        _choice(fields, schema, "verdict"),
        float(confidence),
    )


def _choice(fields: dict[str, Any], schema: dict[str, Any], key: str) -> str:
    allowed: list[str] = schema["properties"][key]["enum"]
    given = fields.get(key)
    # Where a server does not enforce the schema, a level called "4" comes back as the number.
    choice = str(given) if type(given) is int else given
    if choice in allowed:
        return str(choice)
    # Even under a schema, a provider may change a value's capitals.
    alike = [each for each in allowed if isinstance(choice, str) and each.casefold() == choice.casefold()]
    if len(alike) != 1:
        raise MalformedReply(f"`{key}` is not one of {', '.join(allowed)}")
    return alike[0]
