"""Reads the body of `POST /v1/feedback`."""

from collections.abc import Callable

import orjson

from judgecore.errors import UserError
from judgecore.feedback import Feedback

MAX_FEEDBACK_BYTES = 64 * 2**10
_FIELDS = ("trace_id", "conversation_id", "value", "comment", "user_id")


def read_feedback(body: bytes, find_trace_id: Callable[[str], str]) -> Feedback:
    """Raises UserError for a body that is not valid. With both ids, the feedback is about the trace."""
    try:
        given = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise UserError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(given, dict):
        raise UserError('The body must be one JSON object, such as {"trace_id": "...", "value": "down"}.')
    if unknown := given.keys() - _FIELDS:
        raise UserError(f"{min(unknown)[:50]!r} is not a field of feedback. The fields are {', '.join(_FIELDS)}.")
    if given.get("value") not in ("up", "down"):
        raise UserError('`value` must be "up" or "down".')
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise UserError(f"`{name}` must be a string.")
    trace_id, conversation_id = ((given.get(name) or "").strip() for name in ("trace_id", "conversation_id"))
    if not (trace_id or conversation_id):
        raise UserError("Give a `trace_id` or a `conversation_id`, to say what the feedback is about.")
    ids = (find_trace_id(trace_id[:100]), "") if trace_id else ("", conversation_id)
    return Feedback(*ids, given["value"], given.get("comment"), given.get("user_id"))
