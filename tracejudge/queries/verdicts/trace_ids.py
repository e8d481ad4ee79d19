"""Turns a trace id, in any of the forms that people paste, into the stored form."""

import re

from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.ingest import decisions

_DIGITS = 32
_SHORTEST_PREFIX = 8
# An id this long is no word or order number. Older tracing backends have ids of 16 digits.
_SHORTEST_WHOLE_ID = 16


def full_trace_id(text: str) -> str:
    """Accepts either case, dashes, MLflow's `tr-` prefix, and ids without leading zeros, as Tempo shows them."""
    return _hex_digits(text).rjust(_DIGITS, "0")


def find_trace_id(database: Database, text: str, *, or_conversation: bool = False) -> str:
    """Also accepts the first digits of a stored id, which is what tables show.

    With `or_conversation`, the caller has already looked for a conversation with this id, and an error says so.
    """
    digits = _hex_digits(text, " No stored conversation has this id either." if or_conversation else "")
    matches = _starting_with(database, digits)
    if len(matches) > 1:
        raise UserError(
            f"Several traces start with {digits}, such as {' and '.join(matches[:2])}. Give more of the id."
        )
    return matches[0] if matches else full_trace_id(text)


def whole_trace_id(database: Database, text: str) -> str:
    """Refuses the first digits of a stored id, so that an action that cannot be undone never acts on a guess."""
    found = find_trace_id(database, text)
    if found != full_trace_id(text):
        raise UserError(f"{text} is only the start of a trace id. Give all of it, such as {found}.")
    return found


def traces_named(database: Database, text: str) -> list[str]:
    """Returns the ids that a search may mean, as `find_trace_id` reads it: none, one, or two of several."""
    try:
        digits = _hex_digits(text)
    except UserError:
        return []
    whole = [full_trace_id(text)]
    with database.read() as connection:
        is_id = len(digits) >= _SHORTEST_WHOLE_ID or decisions.get(connection, whole)
    return _starting_with(database, digits) or (whole if is_id else [])


def _starting_with(database: Database, digits: str) -> list[str]:
    if not _SHORTEST_PREFIX <= len(digits) < _DIGITS:
        return []
    with database.read() as connection:
        return decisions.ids_between(connection, digits.ljust(_DIGITS, "0"), digits.ljust(_DIGITS, "f"))


def _hex_digits(text: str, remark: str = "") -> str:
    digits = text.strip().lower().removeprefix("tr-").removeprefix("0x").replace("-", "")
    if not re.fullmatch(rf"[0-9a-f]{{1,{_DIGITS}}}", digits):
        raise UserError(f"{text!r} is not a trace id, which has {_DIGITS} hex digits.{remark}")
    return digits
