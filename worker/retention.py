"""Forgets what has reached its age, and what a user asks to have erased."""

from collections.abc import Iterable

from judgecore.chunks import chunks
from judgecore.settings import Settings
from judgecore.store import alerts, erasure, jobs, keys, pulled, regression, rollups, segments, workers
from judgecore.store.database import Database
from judgecore.times import DAY
from rubrics.loader import load_rubrics
from worker.spending import expire_spending

# Small transactions leave room for the receivers in between.
_ROWS_AT_ONCE = 500
# A `backfill` under a rubric that is not configured takes up its own jobs well within this.
_ORPHANED_AFTER_SECONDS = 600


def expire_old(database: Database, settings: Settings, now: float) -> None:
    rubrics, privacy = load_rubrics(settings), settings.privacy
    with database.write() as connection:
        jobs.mark_orphans(connection, rubrics, now - _ORPHANED_AFTER_SECONDS)
    ages = {
        erasure.expire_transcripts: privacy.transcript_days,
        erasure.expire_decisions: privacy.decision_days,
        erasure.expire_verdicts: max(privacy.verdict_days, privacy.decision_days, privacy.transcript_days),
    }
    for expire, days in ages.items():
        deleted = _ROWS_AT_ONCE
        while deleted == _ROWS_AT_ONCE:
            with database.write() as connection:
                deleted = expire(connection, now - days * DAY, _ROWS_AT_ONCE)
    for expire_area in (workers.expire, segments.expire, rollups.expire, alerts.expire, regression.expire):
        with database.write() as connection:
            expire_area(connection, now)
    with database.write() as connection:
        pulled.expire(connection, now - privacy.decision_days * DAY)
    expire_spending(database, now)


def erase_traces(database: Database, settings: Settings, trace_ids: Iterable[str], user: str | None) -> list[str]:
    """Returns the traces of which anything was held."""
    wanted = set(trace_ids)
    if user:
        # An id that is an e-mail address was stored as its placeholder.
        spellings = {user, keys.masker(database, settings).text(user)}
        with database.read() as connection:
            wanted.update(*(erasure.traces_of_user(connection, spelling) for spelling in spellings))
    erased: set[str] = set()
    for chunk in chunks(sorted(wanted)):
        with database.write() as connection:
            erased |= erasure.erase(connection, chunk)
    erasure.scrub(database)
    return sorted(erased)
