"""Reads sampled traces and conversations in full, and masks them. Values must be picklable for a side process."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import orjson

from judgecore.fragment import BufferedSignal
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.trace import Skip, Trace
from sampler.decide.summary import Summary
from sampler.otlp.fragments import read_bodies
from sampler.reading import Prescan
from sampler.reading.conversation import UnreadTurn, stitch, with_earlier_turns

# This excludes repeats and images. It is many times any judge's context, and a worker holds hundreds of transcripts.
MAX_TRANSCRIPT_BYTES = 16 * 2**20


class UnreadTrace(NamedTuple):
    bodies: list[tuple[BufferedSignal, bytes]]
    prescan: Prescan | None


class BufferedTurn(NamedTuple):
    """A turn without bodies is no longer in the buffer. Its summaries are parsed by the process that reads it."""

    stand_in: UnreadTurn
    bodies: list[tuple[BufferedSignal, bytes]]
    summaries: list[bytes]


class UnreadTurns(NamedTuple):
    """A conversation to stitch or, with `turn`, the earlier turns to add to that one as its history.

    `stored` has the turns that were stitched before.
    """

    turns: list[BufferedTurn]
    stored: Trace | None
    has_dropped_turns: bool
    turn: UnreadTrace | None = None


class Flaw(NamedTuple):
    text: str


def read_masked(
    traces: Sequence[UnreadTrace | UnreadTurns], settings: Settings, masker: Masker
) -> list[Trace | Skip | Flaw]:
    # Neighbouring items of one conversation have earlier turns in common, which are read only once.
    turns_read: dict[UnreadTurn, Trace | UnreadTurn] = {}

    def read(unread: UnreadTrace | UnreadTurns) -> Trace | Skip | Flaw:
        nonlocal turns_read
        try:
            if isinstance(unread, UnreadTrace):
                trace = _read(unread, settings)
            else:
                turns_read = {
                    turn.stand_in: turns_read.get(turn.stand_in) or _read_turn(turn, settings) for turn in unread.turns
                }
                trace = _joined(unread, turns_read.values(), settings)
            if isinstance(trace, Skip):
                return trace
            if (size := len(orjson.dumps(trace.transcript))) > MAX_TRANSCRIPT_BYTES:
                return Flaw(f"too_large: its text is {size >> 20} MiB; the limit is {MAX_TRANSCRIPT_BYTES >> 20} MiB")
            return masker.trace(trace)
        except Exception as error:
            # The error's text could quote the trace, which is not masked yet.
            return Flaw(f"unreadable: reading the trace raised {type(error).__name__}")

    return list(map(read, traces))


def _read(unread: UnreadTrace, settings: Settings) -> Trace | Skip:
    return read_bodies(unread.bodies, settings, unread.prescan)


def _joined(unread: UnreadTurns, new: Iterable[Trace | UnreadTurn], settings: Settings) -> Trace | Skip:
    turns = chain(filter(None, [unread.stored]), new)
    if not unread.turn:
        return stitch(turns, has_dropped_turns=unread.has_dropped_turns) or Skip.NO_CONTENT
    turn = _read(unread.turn, settings)
    return (
        turn if isinstance(turn, Skip) else with_earlier_turns(turn, turns, has_dropped_turns=unread.has_dropped_turns)
    )


def _read_turn(turn: BufferedTurn, settings: Settings) -> Trace | UnreadTurn:
    """A turn that cannot be read is shown to the judge as missing, so that the others still get a verdict."""
    with suppress(Exception):
        summary = Summary.merged(turn.summaries)
        prescan = None if summary.is_unreadable else summary.prescan()
        # A run that paused for approval has no answer to judge, but it has the user's request.
        if prescan and prescan.skip is Skip.PAUSED:
            prescan = prescan._replace(skip=None)
        if turn.bodies and isinstance(trace := read_bodies(turn.bodies, settings, prescan), Trace):
            return trace
    return turn.stand_in
