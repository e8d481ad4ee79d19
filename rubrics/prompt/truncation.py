"""Shortens a transcript to a judge's context in stages, giving up the least important text first."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

import orjson

# What a block's tags and the marks of cuts add to its text, in bytes.
_OVERHEAD = 120
# Shorter than this, a block says too little to be worth its tags.
_SHORTEST = 400
_SPACING = b" \t\r\n"


class Priority(IntEnum):
    ASIDE = 0  # The application's inner prompts, which mostly repeat the rest.
    DETAIL = 1  # Earlier turns, successful calls, retrieved text.
    SUPPORT = 2  # Instructions, offered tools, the user's later messages, failed calls, and how the run ended.
    ESSENTIAL = 3  # The request, the answers and the reference.


@dataclass(slots=True)
class PromptBlock:
    """`kept` is how many of the text's `size` bytes are shown; None leaves the block out.

    `markup` is how many bytes the block needs beyond the usual tags, to name its agent and to show its nesting.
    """

    priority: Priority
    size: int
    kept: int | None
    markup: int


# The blocks of a turn, such as a call and its result, have one priority and are left out together.
BlockGroups = Sequence[Sequence[PromptBlock]]


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def without_json_spacing(text: str) -> str:
    """Returns the text as it is unless it is JSON and nothing but the spacing between its values would change."""
    if not text.startswith(("{", "[")):
        return text
    try:
        compact = orjson.dumps(orjson.loads(text))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return text
    # Writing it again may respell a number such as 1.10, round a long one or drop a doubled key.
    return compact.decode() if compact.translate(None, _SPACING) == text.encode().translate(None, _SPACING) else text


def fit(turns: BlockGroups, room: int) -> bool:
    """Lowers `kept` until the blocks take at most `room` bytes, and says whether anything was cut."""
    if _cost(turns) <= room:
        return False
    aside, detail, support, essential = (
        [turn for turn in turns if turn[0].priority == priority] for priority in Priority
    )
    # What could never fit is cut first and with room to spare, or all the rest would be given up for it in vain.
    if _cost(essential) > room:
        _shorten(essential, _cost(essential) - room * 2 // 3, floor=0)
    excess = _shorten(aside, _cost(turns) - room, floor=_SHORTEST)
    excess = _shorten([*detail, *support], excess, floor=max(room // 4, _SHORTEST))
    excess = _shorten(detail, excess, floor=_SHORTEST)
    excess = _leave_out(aside, excess)
    excess = _leave_out(detail, excess)
    excess = _shorten(support, excess, floor=_SHORTEST)
    excess = _shorten(essential, excess, floor=room // 5)
    excess = _leave_out(support, excess)
    _shorten(essential, excess, floor=0)
    return True


def _cost(turns: BlockGroups) -> int:
    return sum(block.kept + block.markup + _OVERHEAD for turn in turns for block in turn if block.kept is not None)


def _shorten(turns: BlockGroups, excess: int, floor: int) -> int:
    """Cuts the longest blocks to one length: the greatest that saves `excess`, but no less than `floor`."""
    if excess <= 0:
        return excess
    long = [(block, block.kept) for turn in turns for block in turn if block.kept and block.kept > floor]
    totals = accumulate(sorted((kept for _, kept in long), reverse=True))
    level = max([floor, *((total - excess) // count for count, total in enumerate(totals, 1))])
    for block, kept in long:
        block.kept = min(kept, level)
        excess -= kept - block.kept
    return excess


def _leave_out(turns: BlockGroups, excess: int) -> int:
    """Works outwards from a third of the way in: how a run began and, above all, how it ended matter most."""
    if excess <= 0:
        return excess
    centre = len(turns) / 3
    for index in sorted(range(len(turns)), key=lambda at: max(2 * (centre - at), at - centre)):
        if excess <= 0:
            break
        excess -= _cost([turns[index]])
        for block in turns[index]:
            block.kept = None
    return excess
