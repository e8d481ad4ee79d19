"""Stores end users' feedback, masked. Each trace and each conversation id has at most one row."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Table,
    Text,
    bindparam,
    case,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)

from judgecore.feedback import Feedback
from judgecore.settings.privacy import Privacy
from judgecore.store.ingest.buffer import waiting
from judgecore.store.ingest.conversations import LONGEST_ID, conversations
from judgecore.store.ingest.decisions import decisions
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.sql import AnyText, among, insert_rows, metadata
from judgecore.times import DAY

# Feedback may come before its trace. This many such rows are kept, for a day, and the oldest go first.
MOST_UNMATCHED = 10_000

feedback = Table(
    "feedback",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("conversation_id", AnyText, primary_key=True),
    Column("value", Text, nullable=False),
    Column("comment", AnyText),
    Column("user_id", AnyText, index=True),
    Column("received_at", Double, nullable=False, index=True),
    Column("ever_down", Boolean, nullable=False),
    Column("in_time", Boolean, nullable=False),
    # This is set if the trace or the conversation was unknown when it was last looked for.
    Column("unmatched_since", Double),
)
_IS_UNMATCHED = feedback.c.unmatched_since.is_not(None)
Index(None, feedback.c.unmatched_since, sqlite_where=_IS_UNMATCHED, postgresql_where=_IS_UNMATCHED)
_HAS_COMMENT = feedback.c.comment.is_not(None)
Index("ix_feedback_comments", feedback.c.received_at, sqlite_where=_HAS_COMMENT, postgresql_where=_HAS_COMMENT)

_RECORDS = select(*(feedback.c[name] for name in Feedback._fields))
_KEY = tuple_(feedback.c.trace_id, feedback.c.conversation_id)
IS_KNOWN = (
    exists().where(decisions.c.trace_id == feedback.c.trace_id)
    | exists().where(waiting.c.trace_id == feedback.c.trace_id)
    | ((feedback.c.trace_id == "") & exists().where(conversations.c.conversation_id == feedback.c.conversation_id))
)
# A repeat without a comment keeps the earlier one, unless the user has changed their mind.
_REPLACE = """ON CONFLICT (trace_id, conversation_id) DO UPDATE SET
    comment = CASE WHEN excluded.value = feedback.value
        THEN COALESCE(excluded.comment, feedback.comment) ELSE excluded.comment END,
    value = excluded.value, user_id = COALESCE(feedback.user_id, excluded.user_id),
    received_at = excluded.received_at, ever_down = feedback.ever_down OR excluded.ever_down"""


def add(connection: Connection, new: Iterable[Feedback], unmatched: Collection[Feedback] = ()) -> None:
    """No two may be about the same trace or conversation. `unmatched` are those among them with an unknown id."""
    rows = [(*each, each.received_at if each in unmatched else None) for each in sorted(new)]
    insert_rows(connection, feedback, rows, _REPLACE)
    if unmatched:
        newest_first = select(*_KEY.clauses).where(_IS_UNMATCHED).order_by(feedback.c.unmatched_since.desc())
        _drop_unless_known(connection, _KEY.in_(newest_first.offset(MOST_UNMATCHED)))


def of_traces(connection: Connection, trace_ids: Collection[str]) -> dict[str, Feedback]:
    rows = connection.execute(_RECORDS.where(among(connection, feedback.c.trace_id, trace_ids)))
    return {row.trace_id: Feedback(*row) for row in rows}


def of_conversations(connection: Connection, conversation_ids: Iterable[str]) -> dict[str, Feedback]:
    rows = connection.execute(_RECORDS.where(_about_conversations(connection, conversation_ids)))
    return {row.conversation_id: Feedback(*row) for row in rows}


def reopen_traces(connection: Connection, trace_ids: Collection[str], now: float) -> None:
    """Has the sampler look again at those of the traces that are decided and still in the buffer."""
    if trace_ids:
        due_at = case((waiting.c.decided, now), else_=waiting.c.due_at)
        statement = update(waiting).where(among(connection, waiting.c.trace_id, trace_ids))
        connection.execute(statement.values(decided=False, due_at=due_at))


def note_decisions(connection: Connection, users_and_timing: Mapping[str, tuple[str | None, bool]]) -> None:
    """Records for each trace its user, by whom `erase` finds the comment, and whether its thumbs-down was in time."""
    if users_and_timing:
        statement = update(feedback).where(feedback.c.trace_id == bindparam("trace"))
        user_id = func.coalesce(bindparam("user", type_=AnyText), feedback.c.user_id)
        connection.execute(
            statement.values(user_id=user_id, in_time=bindparam("used"), unmatched_since=None),
            [{"trace": key, "user": user, "used": used} for key, (user, used) in sorted(users_and_timing.items())],
        )


def erase(connection: Connection, user_ids: Iterable[str], conversation_ids: Iterable[str]) -> list[str]:
    """Deletes these users' feedback and that on these conversations. Returns the traces that it was about."""
    of_users = feedback.c.user_id.in_([each[:LONGEST_USER_ID] for each in user_ids])
    statement = delete(feedback).where(of_users | _about_conversations(connection, conversation_ids))
    return list(filter(None, connection.scalars(statement.returning(feedback.c.trace_id))))


def expire(connection: Connection, privacy: Privacy, now: float) -> None:
    """A comment is kept for as long as a transcript, and the rest for as long as a verdict."""
    _drop_unless_known(connection, feedback.c.unmatched_since < now - DAY)
    connection.execute(delete(feedback).where(feedback.c.received_at < now - privacy.verdict_days * DAY))
    is_old = feedback.c.received_at < now - privacy.transcript_days * DAY
    connection.execute(update(feedback).where(is_old, _HAS_COMMENT).values(comment=None))


def _about_conversations(connection: Connection, conversation_ids: Iterable[str]) -> ColumnElement[bool]:
    wanted = [each[:LONGEST_ID].replace("\0", "\ufffd") for each in conversation_ids]
    return (feedback.c.trace_id == "") & among(connection, feedback.c.conversation_id, wanted)


def _drop_unless_known(connection: Connection, wanted: ColumnElement[bool]) -> None:
    connection.execute(delete(feedback).where(wanted, ~IS_KNOWN))
    connection.execute(update(feedback).where(wanted).values(unmatched_since=None))
