"""Recognises a trace as a turn of a conversation, and has the buffer hold it until the conversation is decided."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store.ingest import buffer, conversations, turns
from judgecore.store.ingest.conversations import LONGEST_ID, ConversationRecord, Retention
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.ingest.turns import TurnDetails, TurnRecord
from judgecore.trace import Skip
from sampler.decide.strata import sampling_threshold
from sampler.decide.summary import Summary
from sampler.reading import Prescan

# An id with more turns than this, or with this many that overlap in time, is not one person's conversation.
MOST_TURNS = 2000
_FEWEST_OVERLAPS = 10
_LONGEST_SHOWN_ID = 60


class NewTurn(NamedTuple):
    """`service` and `conversation_id` are masked."""

    record: TurnRecord
    service: str
    conversation_id: str
    last_seen_at: float
    retention: Retention


def is_turn(prescan: Prescan) -> bool:
    """A run that paused for approval is a turn too, since it holds the user's request."""
    return bool(prescan.conversation_id) and prescan.skip in (None, Skip.PAUSED)


def conversation_key(prescan: Prescan) -> str | None:
    if not is_turn(prescan):
        return None
    named = f"{prescan.conversation_service or ''}\0{prescan.conversation_id}"
    return hashlib.blake2b(named.encode(), digest_size=16).hexdigest()


def turn_of(
    trace_id: str,
    summary: Summary,
    prescan: Prescan,
    started_at: float,
    mask: Callable[[str], str],
    segments: str = "{}",
    is_held: bool = False,
    size: int = 0,
) -> TurnRecord:
    details = TurnDetails(
        summary.earliest or (0, 0, ""),
        tuple(map(mask, prescan.failed_tools)),
        tuple(summary.conditions_met),
        sampling_threshold(summary.trace_state),
        segments,
    )
    user_id = mask(prescan.user_id)[:LONGEST_USER_ID] if prescan.user_id else None
    return TurnRecord(trace_id, conversation_key(prescan) or "", started_at, user_id, details, is_held, size)


def is_shared(in_order: Sequence[TurnRecord]) -> bool:
    """Returns whether the turns cannot be one conversation: they have several users, or mostly ran at the same time."""
    if len(in_order) < 2:
        return False
    if len(in_order) > MOST_TURNS or len({turn.user_id for turn in in_order} - {None}) > 1:
        return True
    spans = [turn.details.first_span for turn in in_order]
    latest_ends = accumulate((end for _, end, _ in spans), max)
    overlaps = sum(start < end for (start, _, _), end in zip(spans[1:], latest_ends, strict=False))
    return overlaps >= max(_FEWEST_OVERLAPS, len(spans) / 2)


def shown_id(conversation_id: str, service: str) -> str:
    """Names a masked id for `doctor`."""
    return repr(conversation_id[:_LONGEST_SHOWN_ID]) + (f" in the service {service}" if service else "")


def record_turns(connection: Connection, new: Sequence[NewTurn], idle_seconds: float, now: float) -> set[str]:
    """Records the turns and restarts the wait of their conversations. Returns the shared ids, which it leaves out."""
    if not new:
        return set()
    shared = conversations.shared(connection, {turn.record.key for turn in new})
    by_key = defaultdict(list)
    for turn in new:
        if turn.record.key not in shared:
            by_key[turn.record.key].append(turn)
    records = [turn.record for group in by_key.values() for turn in group]
    buffer.hold(connection, [record.trace_id for record in records if record.is_held])
    added = turns.add(connection, records)
    conversations.extend(connection, [_addition(group, added, idle_seconds, now) for group in by_key.values()], now)
    return {shown_id(turn.conversation_id, turn.service) for turn in new if turn.record.key in shared}


def _addition(group: Sequence[NewTurn], added: set[str], idle_seconds: float, now: float) -> ConversationRecord:
    first, held = group[0], []
    turn_count, last_seen_at, retention = 0, first.last_seen_at, first.retention
    for turn in group:
        turn_count += turn.record.trace_id in added
        last_seen_at, retention = max(last_seen_at, turn.last_seen_at), max(retention, turn.retention)
        if turn.record.is_held:
            held.append(turn.record.bytes)
    return ConversationRecord(
        first.record.key,
        first.service,
        first.conversation_id[:LONGEST_ID],
        turn_count,
        last_seen_at,
        int(retention),
        due_at=last_seen_at + idle_seconds if held else None,
        held_since=now if held else None,
        held_turns=len(held),
        held_bytes=sum(held),
    )
