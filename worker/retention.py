"""Forgets what has reached its age, and what a user asks to have erased."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.chunks import chunks
from judgecore.settings import Settings
from judgecore.store import alerts, erasure, keys
from judgecore.store.database import Database
from judgecore.store.ingest import pulled, segments
from judgecore.store.queues import jobs, workers
from judgecore.store.verdicts import control_set, rollups
from judgecore.times import DAY
from rubrics.config import Config
from worker.budget.spending import expire_spending

# Small transactions leave room for the receivers in between.
_ROWS_AT_ONCE = 500
# A `backfill` under a rubric that is not configured takes up its own jobs well within this.
_ORPHANED_AFTER_SECONDS = 600
_SCRUB_TRIES = 10
_SCRUB_PAUSE_SECONDS = 0.2


class Erased(NamedTuple):
    """`trace_ids` are those of which anything was held. `copies_remain` until SQLite's files can be overwritten."""

    trace_ids: list[str]
    copies_remain: bool


def expire_old(database: Database, config: Config, now: float) -> None:
    """Runs every step even if one fails, and then raises the first failure."""
    config = Config.of(config) if isinstance(config, Settings) else config
    privacy = config.settings.privacy
    verdict_days = max(privacy.verdict_days, privacy.decision_days, privacy.transcript_days)

    def at_once(expire: Callable[[Connection, float], None], moment: float = now) -> None:
        with database.write() as connection:
            expire(connection, moment)

    def in_parts(expire: Callable[[Connection, float, int], int], days: float) -> None:
        deleted = _ROWS_AT_ONCE
        while deleted == _ROWS_AT_ONCE:
            with database.write() as connection:
                deleted = expire(connection, now - days * DAY, _ROWS_AT_ONCE)
                if deleted and expire is erasure.expire_verdicts:
                    erasure.purge_index_within_a_day(connection, now)

    def mark_orphans(connection: Connection, before: float) -> None:
        jobs.mark_orphans(connection, config.rubrics, before)

    steps: list[Callable[[], object]] = [
        partial(at_once, mark_orphans, now - _ORPHANED_AFTER_SECONDS),
        partial(in_parts, erasure.expire_transcripts, privacy.transcript_days),
        partial(in_parts, erasure.expire_decisions, privacy.decision_days),
        partial(in_parts, erasure.expire_verdicts, verdict_days),
        *(partial(at_once, area.expire) for area in (workers, segments, rollups, alerts, control_set)),
        partial(at_once, pulled.expire, now - privacy.decision_days * DAY),
        partial(expire_spending, database, now),
        # On a quiet service nothing else would overwrite the log, which also holds the unmasked buffer's old pages.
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


def erase_traces(database: Database, settings: Settings, trace_ids: Iterable[str], user: str | None) -> Erased:
    wanted = set(trace_ids)
    if user:
        spellings = keys.masker(database, settings).stored_spellings(user)
        with database.read() as connection:
            wanted.update(*(erasure.traces_of_user(connection, spelling) for spelling in spellings))
    erased: set[str] = set()
    for chunk in chunks(sorted(wanted)):
        with database.write() as connection:
            erased |= erasure.erase(connection, chunk)
    for _ in range(_SCRUB_TRIES):
        if erasure.scrub(database):
            return Erased(sorted(erased), copies_remain=False)
        time.sleep(_SCRUB_PAUSE_SECONDS)
    return Erased(sorted(erased), copies_remain=True)
