"""Finds the turns that a transcript needs, and loads them from the buffer."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store.ingest import buffer, conversations, turns
from judgecore.store.ingest.conversations import MOST_HELD_BYTES, StoredTranscript
from judgecore.store.ingest.turns import IN_ORDER, TurnRecord
from sampler.decide.conversations.turns import is_shared
from sampler.decide.masked_reading import BufferedTurn, UnreadTurns
from sampler.reading.conversation import UnreadTurn

# This keeps the work and the bill for one turn from growing with the length of its conversation.
MOST_EARLIER_TURNS = 20
# A conversation is due at MOST_HELD_BYTES, but a file or one huge turn can bring far more at once.
_MOST_READ_BYTES = 4 * MOST_HELD_BYTES


class TurnsToRead(NamedTuple):
    """`before` is the id of the turn that is to get these as its history, if they are not a whole conversation."""

    turns: Sequence[TurnRecord]
    stored: StoredTranscript | None
    has_dropped_turns: bool
    before: str = ""

    @property
    def trace_ids(self) -> tuple[str, ...]:
        return *(turn.trace_id for turn in self.turns), *(self.stored.trace.turn_ids if self.stored else ())


def earlier_turns(connection: Connection, lone: Sequence[TurnRecord], new: Sequence[TurnRecord]) -> list[TurnsToRead]:
    """Finds what came before each of the `lone` turns. The `new` turns are being decided, and are not recorded yet."""
    if not (keys := {turn.key for turn in lone}):
        return []
    keys -= conversations.shared(connection, keys)
    recorded = turns.of(connection, keys)
    known = {key: {turn.trace_id: turn for turn in recorded[key]} for key in keys}
    for turn in new:
        if turn.key in known:
            known[turn.key][turn.trace_id] = turn
    in_order = {key: sorted(group.values(), key=IN_ORDER) for key, group in known.items()}
    in_order = {key: group for key, group in in_order.items() if not is_shared(group)}
    stored, found = conversations.stored_transcripts(connection, in_order), []
    # In this order, each item shares most of its turns with the one before it.
    for turn in sorted(lone, key=lambda turn: (turn.key, IN_ORDER(turn))):
        group = in_order.get(turn.key, [turn])
        if not (earlier := group[: group.index(turn)]):
            continue
        recent, whole = earlier[-MOST_EARLIER_TURNS:], stored.get(turn.key)
        # A stored transcript is of use only if it has nothing but recent turns that came before this one.
        if whole and not {each.trace_id for each in recent}.issuperset(whole.trace.turn_ids):
            whole = None
        found.append(TurnsToRead(recent, whole, len(recent) < len(earlier), turn.trace_id))
    return found


def load_turns(connection: Connection, wanted: Sequence[TurnsToRead]) -> list[UnreadTurns]:
    held = {trace_id for each in wanted for trace_id in _readable(each.turns)}
    bodies, summaries = buffer.bodies(connection, held), buffer.summaries(connection, held)

    def unread(turn: TurnRecord) -> BufferedTurn:
        stand_in = UnreadTurn(turn.trace_id, int(turn.started_at * 1e9))
        return BufferedTurn(stand_in, bodies.get(turn.trace_id, []), summaries.get(turn.trace_id, []))

    loaded = []
    for each in wanted:
        stored = each.stored.trace if each.stored else None
        stitched = set(stored.turn_ids if stored else ())
        new = [unread(turn) for turn in each.turns if turn.is_held or turn.trace_id not in stitched]
        loaded.append(UnreadTurns(new, stored, each.has_dropped_turns))
    return loaded


def _readable(in_order: Sequence[TurnRecord]) -> list[str]:
    """Returns the newest held turns that fit in _MOST_READ_BYTES. The judge is told that the others are missing."""
    room, trace_ids = _MOST_READ_BYTES, []
    for turn in reversed(in_order):
        if turn.is_held and turn.bytes <= room:
            room -= turn.bytes
            trace_ids.append(turn.trace_id)
    return trace_ids
