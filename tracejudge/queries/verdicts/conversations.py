"""Finds a conversation by the id that the application gave it, and gathers its turns and their verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.ingest import conversations, decisions, turns
from judgecore.store.ingest.conversations import ConversationRecord
from judgecore.store.verdicts import verdicts
from judgecore.trace import Conversation
from judgecore.verdict import Verdict


@dataclass(frozen=True)
class TurnSummary:
    """`number` is the turn's place in the judged transcript, and is None for a turn that is not in it."""

    trace_id: str
    number: int | None
    started_at: float | None
    sampled: bool
    verdicts: list[Verdict]


@dataclass(frozen=True)
class ConversationRevision:
    """`others` are the verdicts on the conversation's other revisions, newest first."""

    conversation: ConversationRecord
    subject_id: str
    turns: list[TurnSummary]
    others: list[Verdict]


def find_conversations(database: Database, settings: Settings, conversation_id: str) -> list[ConversationRecord]:
    """Returns one conversation for each service that has used the id."""
    spellings = keys.masker(database, settings).stored_spellings(conversation_id)
    with database.read() as connection:
        return conversations.with_id(connection, spellings)


def conversation_of_trace(database: Database, trace_id: str) -> ConversationRecord | None:
    with database.read() as connection:
        return conversations.of_trace(connection, trace_id)


def conversation_revision(database: Database, key: str, revision: str | None) -> ConversationRevision | None:
    """Returns the named revision, or else the newest one that has a verdict. None means expired or erased."""
    with database.read() as connection:
        record = conversations.get(connection, [key]).get(key) or labels.conversation_of(connection, key)
        if not record or not record.conversation_id:
            return None
        found = verdicts_at_any_status(connection, record.subject_ids)
        revisions = {each.conversation.revision: each.conversation for each in found if each.conversation}
        named = (number for number in revisions if str(number) == revision)
        number = next(named, max(revisions, default=record.outcome.revision))
        subject_id = Conversation(key, number, ()).subject_id
        sample = None if number in revisions else labels.sample_of(connection, subject_id)
        judged = sample.conversation if sample else revisions.get(number)
        its_turns = _turn_summaries(connection, key, judged.trace_ids if judged else ())
    others = sorted((each for each in found if each.subject_id != subject_id), key=lambda each: -each.judged_at)
    return ConversationRevision(record, subject_id, its_turns, others)


def verdicts_at_any_status(connection: Connection, subject_ids: Iterable[str]) -> list[Verdict]:
    wanted = list(subject_ids)
    filters = (verdicts.Filter(wanted, status=status) for status in (None, "pending"))
    return [verdict for each in filters for verdict in verdicts.find(connection, each)]


def _turn_summaries(connection: Connection, key: str, judged_ids: tuple[str, ...]) -> list[TurnSummary]:
    """`judged_ids` are the turns of the transcript that is shown. Without one, every known turn is numbered."""
    started = {turn.trace_id: turn.started_at for turn in turns.of(connection, [key]).get(key, ())}
    numbers = {trace_id: number for number, trace_id in enumerate(judged_ids or started, 1)}
    by_turn: dict[str, list[Verdict]] = {trace_id: [] for trace_id in (*numbers, *started)}
    for verdict in sorted(verdicts_at_any_status(connection, by_turn), key=lambda each: (each.rubric, each.judged_at)):
        by_turn[verdict.trace_id].append(verdict)
    sampled = {trace_id for trace_id, decision in decisions.get(connection, by_turn).items() if decision.sampled}
    return [
        TurnSummary(trace_id, numbers.get(trace_id), started.get(trace_id), trace_id in sampled, found)
        for trace_id, found in by_turn.items()
    ]
