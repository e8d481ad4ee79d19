"""Deletes what is stored about traces, on request or when it expires."""

import math
import time
from collections.abc import Collection

from sqlalchemy import Connection, Select, delete, exists, select

from judgecore.store import alerts, state
from judgecore.store.calibration.labels import assignments, labels, personal_labels
from judgecore.store.database import Database
from judgecore.store.failures import modes
from judgecore.store.failures.failures import failures
from judgecore.store.ingest import buffer, conversations, feedback, turns
from judgecore.store.ingest.decisions import decisions, forget_users
from judgecore.store.ingest.samples import LONGEST_USER_ID, samples, trace_users
from judgecore.store.providers.batches import batch_prompts
from judgecore.store.providers.replies import replies
from judgecore.store.queues import inline_buffer
from judgecore.store.queues.jobs import IS_LIVE, jobs
from judgecore.store.queues.outbox import outbox, queue_name
from judgecore.store.queues.rejudging import rejudging
from judgecore.store.sql import among
from judgecore.store.verdicts import control_set
from judgecore.store.verdicts.search_index import search
from judgecore.store.verdicts.sums.bursts import burst_verdicts
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.times import DAY

# This key in `state` holds the time by which the search index must drop the words of deleted verdicts.
_PURGE_DUE = "search_purge_due"
_PURGE_BEGUN = -1
# The pause between the steps of a purge lets other writers take the lock.
_PURGE_PAUSE_SECONDS = 0.1
# Writers wait while a checkpoint waits for readers, so it must give up soon.
_CHECKPOINT_WAIT_MS = 100
# Jobs go first: deleting one waits for a worker that is storing its verdict, and stops any other from doing so.
_ERASED_TABLES = (
    jobs,
    alerts.examples,
    batch_prompts,
    burst_verdicts,
    feedback.feedback,
    inline_buffer.inline_items,
    inline_buffer.inline_traces,
    labels,
    personal_labels,
    assignments,
    outbox,
    control_set.items,
    control_set.results,
    rejudging,
    replies,
    samples,
    trace_users,
    search.entries,
    failures,
    verdicts,
)


def traces_of_user(connection: Connection, user_id: str) -> list[str]:
    """A decision that an earlier release stored has no user, and then only a sampled trace is found."""
    stored_id = user_id[:LONGEST_USER_ID]
    queries = (select(table.c.trace_id).filter_by(user_id=stored_id) for table in (trace_users, decisions))
    return [trace_id for query in queries for trace_id in connection.scalars(query)]


def _erase_turns(connection: Connection, trace_ids: Collection[str]) -> tuple[set[str], list[str]]:
    """Deletes the turns among the traces, and all later turns of their conversations, which may repeat their text.

    Returns the ids of those turns, and the subject ids of their conversations.
    """
    keys = turns.keys_of(connection, trace_ids)
    wanted, erased = set(trace_ids), set[str]()
    named = [turn for group in turns.of(connection, keys).values() for turn in group if turn.trace_id in wanted]
    since = {(turn.key, turn.user_id): turn.started_at for turn in reversed(named)}
    any_user_since = {turn.key: turn.started_at for turn in reversed(named)}

    def may_repeat_text(turn: turns.TurnRecord) -> bool:
        # Under an id that several users share, one user's turns hold nothing of another's.
        starts = (since.get((turn.key, user), math.inf) for user in (turn.user_id, None))
        return turn.started_at >= (min(starts) if turn.user_id else any_user_since.get(turn.key, math.inf))

    # Deleting a turn waits for a sampler that is storing a later one with its text, which the next pass then finds.
    while later := [
        turn.trace_id for group in turns.of(connection, keys).values() for turn in group if may_repeat_text(turn)
    ]:
        buffer.remove(connection, later)
        erased |= turns.remove(connection, later)
    feedback.erase(connection, (), [each.conversation_id for each in conversations.get(connection, keys).values()])
    return erased, conversations.note_erasure(connection, keys)


def erase(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Deletes what is stored about the traces, and returns the ids of those of which anything was found.

    The rows in `decisions` and `pulled` stay: they hold no text, and keep the trace from being read in again.
    """
    # The buffer goes first. That waits for a sampler that is storing one of these traces, and stops any other.
    found = set(buffer.remove(connection, trace_ids))
    erased_turns, revisions = _erase_turns(connection, trace_ids)
    found |= erased_turns
    subject_ids = {*trace_ids, *erased_turns, *revisions}
    forget_users(connection, subject_ids)
    modes.erase(connection, subject_ids)
    for table in _ERASED_TABLES:
        statement = delete(table).where(among(connection, table.c.trace_id, subject_ids)).returning(table.c.trace_id)
        found.update(connection.scalars(statement))
    if found:
        state.put(connection, _PURGE_DUE, 0)
    return found.difference(revisions)


def scrub(database: Database, now: float = math.inf) -> bool:
    """Removes the copies of deleted rows that SQLite's search index and write-ahead log still have.

    Returns False if another connection is still reading an earlier state, whose pages must stay until it has finished.
    """
    if not database.file:
        return True
    _purge_index(database, now)
    with database.read() as connection:
        usual_wait = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_wait}")


def _purge_index(database: Database, now: float) -> None:
    with database.write() as connection:
        if (due := state.get(connection, _PURGE_DUE)) is None or due > now:
            return
        state.put(connection, _PURGE_DUE, _PURGE_BEGUN)
        search.purge_step(connection, is_first=True)
    while True:
        with database.write() as connection:
            if not search.purge_step(connection, is_first=False):
                # An erasure that came meanwhile has asked for a purge of its own.
                if state.get(connection, _PURGE_DUE) == _PURGE_BEGUN:
                    state.put(connection, _PURGE_DUE, None)
                return
        time.sleep(_PURGE_PAUSE_SECONDS)


def purge_index_within_a_day(connection: Connection, now: float) -> None:
    """Schedules a purge. It rewrites the whole search index, which is too slow for every run of expiry."""
    if state.get(connection, _PURGE_DUE) is None:
        state.put(connection, _PURGE_DUE, now + DAY)


def expire_transcripts(connection: Connection, before: float, limit: int) -> int:
    """Deletes old samples, except those still to be judged, so that an outage loses no verdicts."""
    unjudged = exists().where(jobs.c.trace_id == samples.c.trace_id, IS_LIVE)
    old = list(
        connection.scalars(select(samples.c.trace_id).where(samples.c.arrived_at < before, ~unjudged).limit(limit))
    )
    for table in (jobs, samples, batch_prompts) if old else ():
        connection.execute(delete(table).where(table.c.trace_id.in_(old)))
    search.forget_exchanges(connection, old)
    return len(old)


def expire_decisions(connection: Connection, before: float, limit: int) -> int:
    """Deletes the old decisions of traces that were not sampled."""
    old = _decided_before(before, sampled=False).limit(limit)
    return connection.execute(delete(decisions).where(decisions.c.trace_id.in_(old))).rowcount


def expire_verdicts(connection: Connection, before: float, limit: int) -> int:
    """Deletes old verdicts and their decisions, unless the trace's text is still stored. Hourly sums stay."""
    query = _decided_before(before, sampled=True).where(
        *(~exists().where(table.c.trace_id == decisions.c.trace_id) for table in (samples, labels)),
        decisions.c.trace_id.not_in(select(control_set.items.c.trace_id)),
    )
    old = connection.scalars(query.limit(limit)).all()
    if not old:
        return 0
    # A sink that has been down all this time still has the reasoning waiting for it.
    is_verdict = outbox.c.sink.startswith(queue_name("export", ""))
    connection.execute(delete(outbox).where(is_verdict, among(connection, outbox.c.trace_id, old)))
    for table in (verdicts, burst_verdicts, search.entries, failures, trace_users, decisions):
        connection.execute(delete(table).where(among(connection, table.c.trace_id, old)))
    return len(old)


def _decided_before(moment: float, sampled: bool) -> Select[str]:
    kind = ~decisions.c.from_file & (decisions.c.sampled == sampled)
    return select(decisions.c.trace_id).where(kind, decisions.c.decided_at < moment)
