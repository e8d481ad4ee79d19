"""Shortens a transcript to a judge's context in stages, giving up the least telling text first."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

# What a block's tags and the mark of a cut add to its text, in bytes.
BLOCK_OVERHEAD = 100
# Shorter than this, a block says too little to be worth its tags.
_SHORTEST = 400


class Worth(IntEnum):
    DETAIL = 0  # Earlier turns, successful calls, retrieved text.
    SUPPORT = 1  # The system instructions and failed calls.
    ESSENTIAL = 2  # The request, the answers and the reference.


@dataclass(slots=True)
class Block:
    """`kept` is how many of the text's `size` bytes are shown; None leaves the block out."""

    tag: str
    text: str
    worth: Worth
    size: int
    kept: int | None


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def fit(turns: Sequence[Sequence[Block]], room: int) -> bool:
    """Lowers `kept` until the blocks take at most `room` bytes, and says whether anything was cut.

    The blocks of a turn, such as a call and its result, have one worth and are left out together.
    """
    excess = sum(_cost(turn) for turn in turns) - room
    if excess <= 0:
        return False
    detail, support, essential = ([turn for turn in turns if turn[0].worth == worth] for worth in Worth)
    # No one text may crowd out all the others, even if it is the request.
    excess = _shorten([*detail, *support], excess, floor=room // 4)
    excess = _shorten(detail, excess, floor=_SHORTEST)
    excess = _shorten(essential, excess, floor=room // 2)
    excess = _leave_out(detail, excess)
    excess = _shorten(support, excess, floor=_SHORTEST)
    excess = _shorten(essential, excess, floor=room // 5)
    excess = _leave_out(support, excess)
    _shorten(essential, excess, floor=0)
    return True


def _cost(turn: Sequence[Block]) -> int:
    return sum(block.kept + BLOCK_OVERHEAD for block in turn if block.kept is not None)


def _shorten(turns: Sequence[Sequence[Block]], excess: int, floor: int) -> int:
    """Cuts the longest blocks to one length, the greatest that saves `excess` but no less than `floor`."""
    if excess <= 0:
        return excess
    long = [(block, block.kept) for turn in turns for block in turn if block.kept and block.kept > floor]
    lengths = sorted(kept for _, kept in long)
    level, total = floor, 0
    for count, length in enumerate(reversed(lengths), 1):
        total += length
        level = max(floor, (total - excess) // count)
        if bisect_right(lengths, level) == len(lengths) - count:
            break
    for block, kept in long:
        block.kept = min(kept, level)
        excess -= kept - block.kept
    return excess


def _leave_out(turns: Sequence[Sequence[Block]], excess: int) -> int:
    """Works outwards from a third of the way in: how a run began and, above all, how it ended tell most."""
    if excess <= 0:
        return excess
    centre = len(turns) / 3
    for index in sorted(range(len(turns)), key=lambda at: max(2 * (centre - at), at - centre)):
        if excess <= 0:
            break
        excess -= _cost(turns[index])
        for block in turns[index]:
            block.kept = None
    return excess
