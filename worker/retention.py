"""Deletes data that has reached its retention limit, and erases traces, users or conversations on request."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVarTuple

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.settings import Settings
from judgecore.store import alerts, erasure, keys
from judgecore.store.database import Database
from judgecore.store.ingest import conversations, feedback, pulled, turns
from judgecore.store.ingest.conversations import Retention
from judgecore.store.ingest.counts import segments
from judgecore.store.queues import jobs, workers
from judgecore.store.verdicts import control_set
from judgecore.store.verdicts.sums import rollups
from judgecore.times import DAY
from rubrics.config import Config
from worker.budget.spending import expire_spending

# Transactions are kept small so that the receivers can write between them.
_ROWS_AT_ONCE = 500
# A job of an unconfigured rubric is abandoned once this overdue: a running `backfill` would have claimed it.
_ORPHANED_AFTER_SECONDS = 600
_SCRUB_TRIES = 10
_SCRUB_PAUSE_SECONDS = 0.2
_Arguments = TypeVarTuple("_Arguments")


class Erased(NamedTuple):
    """`trace_ids` are those that had anything stored. `copies_remain` is true if SQLite's files still hold text."""

    trace_ids: list[str]
    copies_remain: bool


def expire_old(database: Database, config: Config, now: float) -> None:
    """Runs every step even if one fails, and then raises the first failure."""
    privacy = config.settings.privacy
    verdict_days = max(privacy.verdict_days, privacy.decision_days, privacy.transcript_days)

    def at_once(expire: Callable[[Connection, *_Arguments], None], *arguments: *_Arguments) -> None:
        with database.write() as connection:
            expire(connection, *arguments)

    def in_parts(expire: Callable[[Connection, float, int], int], days: float) -> None:
        deleted = _ROWS_AT_ONCE
        while deleted == _ROWS_AT_ONCE:
            with database.write() as connection:
                deleted = expire(connection, now - days * DAY, _ROWS_AT_ONCE)
                if deleted and expire in (erasure.expire_transcripts, erasure.expire_verdicts):
                    erasure.purge_index_within_a_day(connection, now)

    steps: list[Callable[[], object]] = [
        partial(at_once, jobs.mark_orphans, config.rubrics, now - _ORPHANED_AFTER_SECONDS),
        partial(in_parts, erasure.expire_transcripts, privacy.transcript_days),
        partial(in_parts, erasure.expire_decisions, privacy.decision_days),
        partial(in_parts, erasure.expire_verdicts, verdict_days),
        partial(in_parts, conversations.expire_transcripts, privacy.transcript_days),
        partial(in_parts, partial(conversations.expire, Retention.UNSAMPLED), privacy.decision_days),
        # `erase` finds a conversation's verdicts through its record, which must therefore outlive them.
        partial(in_parts, partial(conversations.expire, Retention.SAMPLED), verdict_days + privacy.decision_days),
        *(partial(at_once, area.expire, now) for area in (workers, segments, rollups, alerts, control_set)),
        partial(at_once, pulled.expire, now - privacy.decision_days * DAY),
        partial(at_once, feedback.expire, privacy, now),
        partial(expire_spending, database, now),
        # SQLite's write-ahead log keeps old pages, unmasked spans included, and a quiet service never overwrites them.
        partial(erasure.scrub, database, now),
    ]
    failures = []
    for step in steps:
        try:
            step()
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]


def erase_traces(
    database: Database, settings: Settings, trace_ids: Iterable[str], user: str | None, conversation: str | None = None
) -> Erased:
    masker = keys.masker(database, settings)
    user_ids = masker.stored_spellings(user) if user else set()
    with database.read() as connection:
        named = conversations.with_id(connection, masker.stored_spellings(conversation)) if conversation else []
        groups = turns.of(connection, [record.key for record in named]).values()
        wanted = {
            *trace_ids,
            *turns.of_user(connection, user_ids),
            *(turn.trace_id for group in groups for turn in group),
        }
    erased = _erase_in_parts(database, wanted)
    # These are looked up last, so that the conversations which were just erased are not listed as traces.
    with database.read() as connection:
        wanted = {trace_id for user_id in user_ids for trace_id in erasure.traces_of_user(connection, user_id)}
    erased |= _erase_in_parts(database, wanted)
    with database.write() as connection:
        erased.update(
            feedback.erase(connection, user_ids, masker.stored_spellings(conversation) if conversation else ())
        )
    for _ in range(_SCRUB_TRIES):
        if erasure.scrub(database):
            return Erased(sorted(erased), copies_remain=False)
        time.sleep(_SCRUB_PAUSE_SECONDS)
    return Erased(sorted(erased), copies_remain=True)


def _erase_in_parts(database: Database, trace_ids: set[str]) -> set[str]:
    erased: set[str] = set()
    for chunk in chunks(sorted(trace_ids)):
        with database.write() as connection:
            erased |= erasure.erase(connection, chunk)
    return erased
