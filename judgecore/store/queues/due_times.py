"""Corrects the stored due times and leases after the system clock was set back or forward.

A time that the step has spoiled is replaced by a short wait from now, and is not moved by the size of the step. That is
safe to do twice, as several processes will, and whatever comes due early is only checked again.
"""

from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, true, update

from judgecore.settings import Settings
from judgecore.settings.judges import LONGEST_CALL_SECONDS
from judgecore.store.ingest.buffer import waiting
from judgecore.store.ingest.conversations import conversations
from judgecore.store.ingest.pulled import pulled
from judgecore.store.providers.batches import batch_prompts, batches
from judgecore.store.providers.replies import replies
from judgecore.store.queues.inline_buffer import inline_traces
from judgecore.store.queues.jobs import IS_DISPATCHED, jobs
from judgecore.store.queues.outbox import outbox
from judgecore.store.queues.workers import workers

_EVERY_ROW = true()
# An item that is neither leased nor backing off is due from the moment it was made.
_IN_ITS_PLACE = outbox.c.due_at <= outbox.c.created_at


def after_step_back(connection: Connection, settings: Settings, now: float) -> None:
    # These record the past, or a wait that does no harm to cut short.
    due_now: list[tuple[Column[Any], ColumnElement[bool]]] = [
        (waiting.c.first_seen_at, _EVERY_ROW),
        (waiting.c.last_seen_at, _EVERY_ROW),
        (conversations.c.held_since, _EVERY_ROW),
        (conversations.c.last_seen_at, conversations.c.due_at > 0),
        (jobs.c.due_at, ~IS_DISPATCHED),
        (jobs.c.created_at, _EVERY_ROW),
        (outbox.c.due_at, _IN_ITS_PLACE),
        (outbox.c.created_at, _EVERY_ROW),
        (pulled.c.check_at, _EVERY_ROW),
        (pulled.c.first_seen_at, _EVERY_ROW),
        (pulled.c.changed_at, _EVERY_ROW),
        (batches.c.due_at, _EVERY_ROW),
        (batch_prompts.c.due_at, _EVERY_ROW),
    ]
    for column, rows, seconds in [*((column, rows, 0) for column, rows in due_now), *_waits(settings)]:
        _set(connection, column, rows & (column > now + seconds), now + seconds)


def after_step_forward(connection: Connection, settings: Settings, skipped_from: float, now: float) -> None:
    """Renews the waits and leases that would otherwise end only because the clock has skipped over them."""
    for column, rows, seconds in _waits(settings):
        _set(connection, column, rows & column.between(skipped_from, now), now + seconds)


def _waits(settings: Settings) -> list[tuple[Column[Any], ColumnElement[bool], float]]:
    """Lists the leases and waits that must not end early, each with the seconds that it gets when renewed."""
    held_seconds = min((sink.inline_deadline_seconds for sink in settings.inline_sinks), default=0)
    return [
        (waiting.c.due_at, ~waiting.c.decided, settings.sampling.quiet_seconds),
        (waiting.c.due_at, waiting.c.decided & ~waiting.c.held, settings.sampling.grace_seconds),
        (conversations.c.due_at, _EVERY_ROW, settings.sampling.conversation_idle_seconds),
        (inline_traces.c.due_at, _EVERY_ROW, held_seconds),
        (jobs.c.due_at, IS_DISPATCHED, 15),
        (workers.c.alive_until, _EVERY_ROW, 15),
        (outbox.c.due_at, ~_IN_ITS_PLACE, 30),
        (replies.c.expires_at, replies.c.reply.is_(None), LONGEST_CALL_SECONDS),
    ]


def _set(connection: Connection, column: Column[Any], rows: ColumnElement[bool], moment: float) -> None:
    connection.execute(update(column.table).where(rows).values({column: moment}))
