"""Masks and stores feedback, and has the sampler decide again what a thumbs-down is about."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from judgecore.feedback import Feedback
from judgecore.masking import Masker
from judgecore.settings.sampling import Sampling
from judgecore.store.ingest import buffer, conversations, decisions, feedback, turns
from judgecore.store.ingest.conversations import LONGEST_ID, ConversationRecord
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.ingest.turns import TurnRecord
from judgecore.store.verdicts import relisting
from sampler.decide.strata import sampling_rate_of

LONGEST_COMMENT = 2000
# A comment is masked before it is cut, so that the cut cannot leave half of a secret unrecognised.
_MOST_MASKED_CHARACTERS = 10 * LONGEST_COMMENT


def masked_feedback(received: Iterable[Feedback], masker: Masker) -> list[Feedback]:
    """Leaves one item for each trace or conversation: the last, which remembers any earlier thumbs-down."""

    def mask(text: str | None, longest: int) -> str | None:
        return masker.text(text[:_MOST_MASKED_CHARACTERS]).replace("\0", "\ufffd")[:longest] if text else None

    latest: dict[tuple[str, str], Feedback] = {}
    for each in received:
        key = each.trace_id, mask(each.conversation_id, LONGEST_ID) or ""
        comment, earlier = mask(each.comment, LONGEST_COMMENT), latest.get(key)
        latest[key] = Feedback(
            *key,
            each.value,
            comment or (earlier.comment if earlier and earlier.value == each.value else None),
            mask(each.user_id, LONGEST_USER_ID) or (earlier.user_id if earlier else None),
            ever_down=each.value == "down" or bool(earlier and earlier.ever_down),
        )
    return list(latest.values())


def record_feedback(connection: Connection, masked: Sequence[Feedback], sampling: Sampling, now: float) -> None:
    if not masked:
        return
    trace_ids = {each.trace_id for each in masked} - {""}
    named = conversations.with_id(connection, {each.conversation_id for each in masked})
    down = {name for each in masked if each.ever_down for name in each[:2]} - {""}
    keys = turns.keys_of(connection, down & trace_ids) | {each.key for each in named if each.conversation_id in down}
    passed = [
        record
        for record in conversations.get(connection, keys).values()
        if record.due_at is None and record.outcome.decisions and not record.outcome.has_thumbs_down
    ]
    turns_by_key = turns.of(connection, [record.key for record in passed])
    # With these rows locked, a sampler either sees the feedback when it commits, or has committed and is reopened.
    wanted = trace_ids | {turn.trace_id for group in turns_by_key.values() for turn in group}
    buffered = {entry.trace_id: entry for entry in buffer.lock(connection, wanted)}
    for record in passed:
        _hold_again(connection, record, turns_by_key[record.key], buffered, sampling, now)
    feedback.reopen_traces(connection, trace_ids & buffered.keys(), now)
    users = {trace_id: decision.user_id for trace_id, decision in decisions.get(connection, trace_ids).items()}
    # A comment outlives its trace's decision, so it needs the user too, for `erase` to find it.
    new = [each._replace(received_at=now, user_id=users.get(each.trace_id) or each.user_id) for each in masked]
    known = {*buffered, *users}
    known_conversations = {record.conversation_id for record in named}
    unmatched = {each for each in new if each.trace_id not in known and each.conversation_id not in known_conversations}
    feedback.add(connection, new, unmatched)
    relisting.after_feedback(connection, trace_ids, {each.conversation_id for each in new if not each.trace_id})


def _hold_again(
    connection: Connection,
    record: ConversationRecord,
    its_turns: Sequence[TurnRecord],
    buffered: dict[str, buffer.BufferedTrace],
    sampling: Sampling,
    now: float,
) -> None:
    """Makes a decided conversation due once more, if all its turns are still in their grace period."""
    if not its_turns or any(turn.trace_id not in buffered for turn in its_turns):
        return
    # A trace that a rule excludes from judging altogether must not reach the judge as part of a conversation.
    held = [
        buffered[turn.trace_id]
        for turn in its_turns
        if any(sampling_rate_of(sampling, failed, turn.details.conditions_met).rate for failed in (False, True))
    ]
    if all(entry.decided for entry in held):
        buffer.hold(connection, [entry.trace_id for entry in held])
        size = sum(entry.bytes for entry in held)
        addition = record._replace(turn_count=0, due_at=now, held_since=now, held_turns=len(held), held_bytes=size)
        conversations.extend(connection, [addition], now)
