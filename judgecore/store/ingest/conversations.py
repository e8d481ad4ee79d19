"""Stores each conversation's wait for more turns, its sampling decision, and the masked text of a sampled one.

To avoid deadlocks, a transaction locks the buffer's rows first, then turns, and then conversations.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    Table,
    Text,
    delete,
    func,
    select,
    update,
)

from judgecore.store.ingest import turns
from judgecore.store.ingest.counts.traffic import TrafficKey
from judgecore.store.sql import AnyText, Document, RowId, among, any_row, insert_rows, metadata, put_rows, unindexed
from judgecore.times import HOUR
from judgecore.trace import Conversation, Trace

# A conversation is decided without going idle once the buffer holds this much of it, or has held it for this long.
MOST_HELD_TURNS = 200
MOST_HELD_BYTES = 64 * 2**20
LONGEST_HOLD_SECONDS = 6 * HOUR
# PostgreSQL cannot index a value much longer than this.
LONGEST_ID = 500


class Retention(IntEnum):
    """How long a conversation's record is needed: as long as a decision, as long as a verdict, or for good."""

    UNSAMPLED = 0
    SAMPLED = 1
    FROM_FILE = 2


@dataclass(frozen=True, slots=True)
class ConversationOutcome:
    """The latest decision. `reason` says why the conversation, or its newest turns, were not offered for judging.

    `decisions` counts those made with two turns or more, and `revision` those of them that sampled the conversation.
    `traced_at` and `segments` are fixed by the first of them, so that a newer verdict takes the older one's place.
    """

    reason: Literal["", "one_turn", "shared_id", "revision_limit", "erased"] = ""
    decisions: int = 0
    revision: int = 0
    turn_count: int = 0
    decided_at: float = 0.0
    traced_at: float = 0.0
    segments: str = "{}"
    stratum: str = ""
    rate: float = 0.0
    upstream: float = 1.0
    sampled: bool = False
    has_thumbs_down: bool = False

    @property
    def cell(self) -> TrafficKey:
        return TrafficKey(int(self.traced_at // HOUR * HOUR), "", self.stratum, self.segments)


_UNDECIDED = ConversationOutcome()


class _OutcomeDocument(Document[ConversationOutcome]):
    """Every conversation is written once and read twice while it is undecided, so that case takes no JSON work."""

    cache_ok = True

    def process_bind_param(self, value: ConversationOutcome | None, dialect: Dialect) -> str | None:
        return "{}" if value is _UNDECIDED else super().process_bind_param(value, dialect)

    def process_result_value(self, value: str | None, dialect: Dialect) -> ConversationOutcome | None:
        return _UNDECIDED if value == "{}" else super().process_result_value(value, dialect)


conversations = Table(
    "conversations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("service", AnyText, nullable=False),
    Column("conversation_id", AnyText, nullable=False, index=True),
    Column("turn_count", Integer, nullable=False),
    Column("last_seen_at", Double, nullable=False),
    Column("retention", Integer, nullable=False),
    Column("due_at", Double, index=True),
    Column("held_since", Double),
    Column("held_turns", Integer, nullable=False),
    Column("held_bytes", RowId, nullable=False),
    Column("is_shared", Boolean, nullable=False),
    Column("outcome", _OutcomeDocument(ConversationOutcome), nullable=False),
    Index(None, "retention", "last_seen_at"),
)
# The turns so far of each sampled conversation, stitched and masked, to which later turns are added if it resumes.
transcripts = Table(
    "conversation_transcripts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("arrived_at", Double, nullable=False, index=True),
    Column("trace", Document(Trace), nullable=False),
)


class ConversationRecord(NamedTuple):
    """`service` and `conversation_id` are masked. `due_at` is set while the conversation waits for more turns."""

    key: str
    service: str
    conversation_id: str
    turn_count: int
    last_seen_at: float
    retention: int = Retention.UNSAMPLED
    due_at: float | None = None
    held_since: float | None = None
    held_turns: int = 0
    held_bytes: int = 0
    is_shared: bool = False
    outcome: ConversationOutcome = _UNDECIDED

    @property
    def subject_ids(self) -> list[str]:
        """Lists the id of each sampled revision, oldest first."""
        return [Conversation(self.key, number + 1, ()).subject_id for number in range(self.outcome.revision)]


class StoredTranscript(NamedTuple):
    """`arrived_at` is when its oldest text was stored. Whatever is built from it expires by that time."""

    key: str
    arrived_at: float
    trace: Trace


_EXTEND = """ON CONFLICT (key) DO UPDATE SET
    conversation_id = excluded.conversation_id,
    turn_count = conversations.turn_count + excluded.turn_count,
    last_seen_at = excluded.last_seen_at,
    retention = CASE WHEN excluded.retention > conversations.retention
        THEN excluded.retention ELSE conversations.retention END,
    due_at = COALESCE(excluded.due_at, conversations.due_at),
    held_since = COALESCE(conversations.held_since, excluded.held_since),
    held_turns = conversations.held_turns + excluded.held_turns,
    held_bytes = conversations.held_bytes + excluded.held_bytes
    RETURNING key, held_since, held_turns, held_bytes"""
# SQLite rewrites every index that has a column named here, even if its value stays the same.
_DECIDE = """ON CONFLICT (key) DO UPDATE SET
    retention = excluded.retention, due_at = excluded.due_at, held_since = excluded.held_since,
    held_turns = excluded.held_turns, held_bytes = excluded.held_bytes, is_shared = excluded.is_shared,
    outcome = excluded.outcome"""
_RECORDS = select(conversations)


def extend(connection: Connection, additions: Iterable[ConversationRecord], now: float) -> None:
    """Adds the counts of new turns to their conversations, and makes any that has reached a limit due at once."""
    full = [
        key
        for key, since, count, size in insert_rows(connection, conversations, sorted(additions), _EXTEND)
        if count >= MOST_HELD_TURNS or size >= MOST_HELD_BYTES or (count and since <= now - LONGEST_HOLD_SECONDS)
    ]
    set_due(connection, full, now)


def set_due(connection: Connection, keys: Collection[str], due_at: float) -> None:
    if keys:
        connection.execute(
            update(conversations).where(among(connection, conversations.c.key, keys)).values(due_at=due_at)
        )


def get(connection: Connection, keys: Collection[str], lock: bool = False) -> dict[str, ConversationRecord]:
    query = _RECORDS.where(among(connection, conversations.c.key, keys)).order_by(conversations.c.key)
    rows = connection.execute(query.with_for_update() if lock else query).all()
    return {record.key: record for record in map(ConversationRecord._make, rows)}


def with_id(connection: Connection, spellings: Collection[str]) -> list[ConversationRecord]:
    """Finds the conversations of every service that have one of these ids."""
    query = _RECORDS.where(conversations.c.conversation_id.in_([each[:LONGEST_ID] for each in spellings if each]))
    return list(map(ConversationRecord._make, connection.execute(query.order_by(conversations.c.last_seen_at))))


def of_trace(connection: Connection, trace_id: str) -> ConversationRecord | None:
    return next(iter(get(connection, turns.keys_of(connection, [trace_id])).values()), None)


def shared(connection: Connection, keys: Collection[str]) -> set[str]:
    query = select(conversations.c.key).where(among(connection, conversations.c.key, keys), conversations.c.is_shared)
    return set(connection.scalars(query))


def save(connection: Connection, records: Iterable[ConversationRecord]) -> None:
    """Stores what a decision changes in records that the caller has locked."""
    insert_rows(connection, conversations, records, _DECIDE)


def any_due(connection: Connection, by: float) -> bool:
    return any_row(connection, conversations.c.due_at <= by)


def take_due(connection: Connection, by: float, limit: int) -> list[ConversationRecord]:
    query = _RECORDS.where(conversations.c.due_at <= by).order_by(conversations.c.due_at).limit(limit)
    return list(map(ConversationRecord._make, connection.execute(query.with_for_update(skip_locked=True)).all()))


def count_due(connection: Connection, by: float) -> int:
    return connection.execute(select(func.count()).where(conversations.c.due_at <= by)).scalar_one()


def overdue(connection: Connection, seen_before: float, due_by: float) -> tuple[int, float | None]:
    """Counts the due conversations whose last turn came before `seen_before`, and gives the earliest such time."""
    # The sum keeps SQLite from walking every old conversation to find the few that are due.
    is_overdue = (conversations.c.due_at <= due_by) & (unindexed(conversations.c.last_seen_at) < seen_before)
    count, since = connection.execute(
        select(func.count(), func.min(conversations.c.last_seen_at)).where(is_overdue)
    ).one()
    return count, since


def stored_transcripts(connection: Connection, keys: Collection[str]) -> dict[str, StoredTranscript]:
    rows = connection.execute(select(transcripts).where(among(connection, transcripts.c.key, keys)))
    return {row.key: StoredTranscript(*row) for row in rows}


def store_transcripts(connection: Connection, new: Sequence[StoredTranscript]) -> None:
    put_rows(connection, transcripts, new)


def note_erasure(connection: Connection, keys: Collection[str]) -> list[str]:
    """Deletes the stitched text of conversations that lost turns, and returns the ids of their revisions.

    One that was already decided is not judged again, since its erased verdict stays in the hourly sums.
    """
    records, left = get(connection, keys, lock=True).values(), turns.of(connection, keys)
    connection.execute(delete(transcripts).where(among(connection, transcripts.c.key, keys)))
    changed = [
        record._replace(
            conversation_id=record.conversation_id if record.key in left else "",
            outcome=replace(record.outcome, reason="erased") if record.outcome.decisions else record.outcome,
        )
        for record in records
    ]
    put_rows(connection, conversations, changed)
    return [subject_id for record in records for subject_id in record.subject_ids]


def expire_transcripts(connection: Connection, before: float, limit: int) -> int:
    old = select(transcripts.c.key).where(transcripts.c.arrived_at < before).limit(limit)
    return connection.execute(delete(transcripts).where(transcripts.c.key.in_(old))).rowcount


def expire(retention: Retention, connection: Connection, before: float, limit: int) -> int:
    """Deletes the records and turns of conversations whose last turn came before that time."""
    is_old = (conversations.c.retention == retention) & (conversations.c.last_seen_at < before)
    old = select(conversations.c.key).where(is_old, conversations.c.held_turns == 0).limit(limit)
    statement = delete(conversations).where(conversations.c.key.in_(old), conversations.c.held_turns == 0)
    keys = connection.scalars(statement.returning(conversations.c.key)).all()
    for table in (turns.turns, transcripts):
        connection.execute(delete(table).where(among(connection, table.c.key, keys)))
    return len(keys)
