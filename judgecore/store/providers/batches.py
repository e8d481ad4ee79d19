"""Prompts that wait for a provider's batch API, and the batches that they were sent in."""

from collections.abc import Collection, Generator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Double, Integer, Table, Text, delete, insert, select, update

from judgecore.prompt import Prompt
from judgecore.store import state
from judgecore.store.sql import Document, insert_rows, metadata

batch_prompts = Table(
    "batch_prompts",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("trace_id", Text),
    Column("judge", Text, nullable=False),
    Column("tier", Text, nullable=False),
    # This is null once batching has been given up, so that the prompt is sent as a direct call.
    Column("prompt", Document(Prompt)),
    Column("created_at", Double, nullable=False),
    Column("tries", Integer, nullable=False),
    # This is null unless the prompt is waiting to be sent.
    Column("due_at", Double, index=True),
)
batches = Table(
    "batches",
    metadata,
    Column("label", Text, primary_key=True),
    Column("judge", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    # This is null from just before the batch is sent until the provider is known to have it.
    Column("remote_id", Text),
    Column("reservations", Document(dict[str, Any]), nullable=False),
)


class QueuedPrompt(NamedTuple):
    digest: str
    trace_id: str | None
    judge: str
    tier: str
    prompt: Prompt | None
    created_at: float
    tries: int
    due_at: float | None


class Batch(NamedTuple):
    """`reservations` is by prompt digest. It stays when a prompt is erased, since the cost must still be recorded."""

    label: str
    judge: str
    created_at: float
    due_at: float
    remote_id: str | None
    reservations: dict[str, Any]


def queue(connection: Connection, new: Sequence[QueuedPrompt]) -> None:
    insert_rows(connection, batch_prompts, new, "ON CONFLICT DO NOTHING")


def queued(connection: Connection, digests: Collection[str]) -> dict[str, QueuedPrompt]:
    rows = connection.execute(select(batch_prompts).where(batch_prompts.c.digest.in_(digests))) if digests else ()
    return {row.digest: QueuedPrompt(*row) for row in rows}


def unsent(
    connection: Connection, judge: str, now: float, limit: int
) -> Generator[tuple[str, str, Prompt], None, None]:
    """Lazily yields the digest, tier and prompt of each prompt that is due to be sent, oldest first."""
    query = select(batch_prompts.c.digest, batch_prompts.c.tier, batch_prompts.c.prompt)
    query = query.where(batch_prompts.c.judge == judge, batch_prompts.c.due_at <= now).order_by(batch_prompts.c.due_at)
    with connection.execute(query.limit(limit).execution_options(yield_per=20)) as rows:
        yield from rows


def _change(connection: Connection, digests: Collection[str], **values: Any) -> None:
    if digests:
        connection.execute(update(batch_prompts).where(batch_prompts.c.digest.in_(digests)).values(values))


def send_again(connection: Connection, digests: Collection[str], due_at: float) -> None:
    _change(connection, digests, due_at=due_at)


def give_up(connection: Connection, digests: Collection[str]) -> None:
    _change(connection, digests, prompt=None, due_at=None)


def dequeue(connection: Connection, digests: Collection[str]) -> None:
    connection.execute(delete(batch_prompts).where(batch_prompts.c.digest.in_(digests)))


def dequeue_unsent(connection: Connection, judge: str) -> None:
    connection.execute(delete(batch_prompts).where(batch_prompts.c.judge == judge, batch_prompts.c.due_at.is_not(None)))


def judges_with_work(connection: Connection, now: float) -> set[str]:
    due = (select(table.c.judge).where(table.c.due_at <= now).distinct() for table in (batch_prompts, batches))
    return {judge for query in due for judge in connection.scalars(query)}


def open_batch(connection: Connection, batch: Batch) -> None:
    connection.execute(insert(batches), batch._asdict())
    _change(connection, batch.reservations.keys(), due_at=None, tries=batch_prompts.c.tries + 1)


def due(connection: Connection, judge: str, now: float) -> list[Batch]:
    query = select(batches).where(batches.c.judge == judge, batches.c.due_at <= now)
    return [Batch(*row) for row in connection.execute(query.order_by(batches.c.created_at))]


def remote_ids_of_others(connection: Connection, label: str) -> set[str | None]:
    return set(connection.scalars(select(batches.c.remote_id).where(batches.c.label != label)))


def schedule_poll(connection: Connection, label: str, remote_id: str | None, due_at: float) -> None:
    values = {"due_at": due_at} | ({"remote_id": remote_id} if remote_id else {})
    connection.execute(update(batches).where(batches.c.label == label).values(values))


def close_batch(connection: Connection, label: str) -> bool:
    """Deletes the batch, or returns False if another process has already done so."""
    return connection.execute(delete(batches).where(batches.c.label == label)).rowcount == 1


def expire(connection: Connection, queued_before: float, sent_before: float) -> None:
    """Deletes old prompts and batches. A job that still needs one of these prompts queues it again."""
    in_no_batch = batch_prompts.c.due_at.is_not(None) | batch_prompts.c.prompt.is_(None)
    connection.execute(delete(batch_prompts).where(batch_prompts.c.created_at < queued_before, in_no_batch))
    old = select(batches.c.label, batches.c.reservations).where(batches.c.created_at < sent_before)
    for label, reservations in connection.execute(old).all():
        close_batch(connection, label)
        dequeue(connection, reservations.keys())


def note_failure(connection: Connection, judge: str, cause: str | None, now: float) -> None:
    """`cause` is None for a request that succeeded."""
    since, _ = state.get(connection, f"batch_failure:{judge}") or (now, None)
    state.put(connection, f"batch_failure:{judge}", cause and (min(since, now), cause))


def failure_since(connection: Connection, before: float) -> str | None:
    """Returns the error of a batch API that has queued prompts and was already failing at `before`, if any."""
    for judge in connection.scalars(select(batch_prompts.c.judge).distinct()).all():
        since, cause = state.get(connection, f"batch_failure:{judge}") or (before, None)
        if since < before:
            return str(cause)
    return None
