"""The reply cache, keyed by a digest of judge and prompt. A row without a reply marks a call in flight."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text, bindparam, delete, select, update

from judgecore.prompt import Reply
from judgecore.store.sql import Document, metadata, put_rows

replies = Table(
    "replies",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("trace_id", Text),
    Column("expires_at", Double, nullable=False, index=True),
    Column("batch", Boolean, nullable=False),
    Column("reply", Document(Reply)),
)


class Stored(NamedTuple):
    digest: str
    trace_id: str | None
    expires_at: float
    batch: bool = False
    reply: Reply | None = None


_GET = select(replies).where(replies.c.digest.in_(bindparam("digests")), replies.c.expires_at > bindparam("now"))
_FILL = update(replies).where(replies.c.digest == bindparam("claimed"))


def get(connection: Connection, digests: Collection[str], now: float) -> dict[str, Stored]:
    rows = connection.execute(_GET, {"digests": list(digests), "now": now}) if digests else ()
    return {row.digest: Stored(*row) for row in rows}


def put(connection: Connection, new: Sequence[Stored]) -> None:
    put_rows(connection, replies, {stored.digest: stored for stored in new}.values())


def fill(connection: Connection, answered: Sequence[tuple[str, Reply]], expires_at: float) -> None:
    """Stores the replies of calls in flight. A row that was erased during its call stays erased."""
    if answered:
        rows = [{"claimed": digest, "reply": reply, "expires_at": expires_at} for digest, reply in answered]
        connection.execute(_FILL, rows)


def release(connection: Connection, digests: Collection[str]) -> None:
    if digests:
        connection.execute(delete(replies).where(replies.c.digest.in_(digests), replies.c.reply.is_(None)))


def expire(connection: Connection, now: float, limit: int) -> int:
    expired = select(replies.c.digest).where(replies.c.expires_at <= now).limit(limit)
    return connection.execute(delete(replies).where(replies.c.digest.in_(expired))).rowcount
