"""Stores each source's progress, and reports it for `status`."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.ingest import pulled
from judgecore.store.sql import hold_lock
from sampler.pull.cursor import Cursor


@dataclass(slots=True)
class PullProgress:
    cursor: Cursor | None = None
    # This counts commits, so that only one of two pullers that started from the same state can go on.
    step: int = 0
    failures: int = 0
    retry_at: float = 0
    # This pace keeps within the backend's rate limit, and applies until `paced_until`.
    seconds_per_request: float = 0
    paced_until: float = 0
    error: str | None = None
    skipped: int = 0
    last_skipped: str | None = None


class PullState(NamedTuple):
    """Times are seconds since the epoch. `history_at` is None unless history is being read.

    `waiting` counts traces that were found but are not yet complete or fetched, and `skipped` what could not be read.
    """

    name: str
    cursor_at: float | None
    history_at: float | None
    waiting: int
    error: str | None
    skipped: int
    last_skipped: str | None


class ConcurrentPull(Exception):
    """Another process has pulled from the same source in the meantime."""


_PROGRESS = TypeAdapter(PullProgress)


def load(connection: Connection, source: str) -> PullProgress:
    return _PROGRESS.validate_python(state.get(connection, f"pull:{source}") or {})


def save(connection: Connection, source: str, progress: PullProgress) -> None:
    hold_lock(connection, f"pull:{source}")
    if load(connection, source).step != progress.step:
        raise ConcurrentPull
    progress.step += 1
    state.put(connection, f"pull:{source}", progress)


def pull_states(connection: Connection, settings: Settings) -> list[PullState]:
    states = []
    for source in settings.pull:
        progress = load(connection, source.name)
        cursor = progress.cursor
        history = cursor.scans.get("history") if cursor else None
        states.append(
            PullState(
                source.name,
                cursor.first_gap("recent", otherwise=cursor.reached) if cursor else None,
                history.position if history else None,
                pulled.waiting(connection, source.name),
                progress.error or (cursor.gaps[0].error if cursor and cursor.gaps else None),
                progress.skipped,
                progress.last_skipped,
            )
        )
    return states
