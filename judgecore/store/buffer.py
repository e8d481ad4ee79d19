"""Spans as they were received, until their trace is decided. This is the only unmasked store."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    LargeBinary,
    Table,
    Text,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from judgecore.store.decisions import decisions
from judgecore.store.sql import RowId, metadata, upsert
from judgecore.times import HOUR

Signal = Literal["traces", "logs"]
# A trace that never goes quiet, as when a bug reuses one id, comes due at this age all the same.
LONGEST_OPEN_SECONDS = 6 * HOUR

# A row per buffered trace. Once `decided`, it stays only for the grace period, and a new span reopens it.
waiting = Table(
    "waiting",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("due_at", Double, nullable=False),
    Column("first_seen_at", Double, nullable=False),
    Column("last_seen_at", Double, nullable=False),
    Column("bytes", RowId, nullable=False),
    Column("decided", Boolean, nullable=False),
    Index(None, "decided", "due_at"),
    sqlite_with_rowid=False,
)
fragments = Table(
    "fragments",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("trace_id", Text, nullable=False, index=True),
    Column("signal", Text, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("body", LargeBinary, nullable=False),
)


class Fragment(NamedTuple):
    """One trace's share of one request. `body` is an OTLP request of `size` bytes, compressed."""

    trace_id: str
    signal: Signal
    summary: bytes
    body: bytes
    size: int


class Due(NamedTuple):
    trace_id: str
    first_seen_at: float
    last_seen_at: float
    bytes: int
    decided: bool

    @property
    def is_overdue(self) -> bool:
        return self.last_seen_at - self.first_seen_at > LONGEST_OPEN_SECONDS


_STORED = ("trace_id", "signal", "summary", "body")
_WAITING = select(*(waiting.c[name] for name in Due._fields))


def add(connection: Connection, new: Sequence[Fragment], now: float, due_at: float) -> None:
    if not new:
        return
    sizes: dict[str, int] = defaultdict(int)
    for fragment in new:
        sizes[fragment.trace_id] += fragment.size
    opening = upsert(connection, waiting)
    overdue = waiting.c.first_seen_at < opening.excluded.last_seen_at - LONGEST_OPEN_SECONDS
    times = {"due_at": due_at, "first_seen_at": now, "last_seen_at": now, "decided": False}
    connection.execute(
        opening.on_conflict_do_update(
            index_elements=["trace_id"],
            set_={
                "due_at": case((overdue, waiting.c.due_at), else_=opening.excluded.due_at),
                "last_seen_at": opening.excluded.last_seen_at,
                "bytes": waiting.c.bytes + opening.excluded.bytes,
                "decided": opening.excluded.decided,
            },
        ),
        # In order of id, so that two receivers lock shared traces in the same order.
        [times | {"trace_id": trace_id, "bytes": size} for trace_id, size in sorted(sizes.items())],
    )
    connection.execute(insert(fragments), [dict(zip(_STORED, fragment, strict=False)) for fragment in new])


def take_due(connection: Connection, now: float, limit: int) -> list[Due]:
    """Locks undecided traces against other samplers and against new spans."""
    query = _WAITING.where(waiting.c.due_at <= now, ~waiting.c.decided).order_by(waiting.c.due_at).limit(limit)
    return [Due(*row) for row in connection.execute(query.with_for_update(skip_locked=True))]


def take(connection: Connection, trace_ids: Collection[str]) -> list[Due]:
    query = _WAITING.where(waiting.c.trace_id.in_(trace_ids), ~waiting.c.decided).order_by(waiting.c.trace_id)
    return [Due(*row) for row in connection.execute(query.with_for_update())]


def summaries(connection: Connection, trace_ids: Collection[str]) -> dict[str, list[bytes]]:
    found = defaultdict(list)
    query = select(fragments.c.trace_id, fragments.c.summary).where(fragments.c.trace_id.in_(trace_ids))
    for trace_id, summary in connection.execute(query.order_by(fragments.c.id)):
        found[trace_id].append(summary)
    return found


def bodies(connection: Connection, trace_ids: Collection[str]) -> dict[str, list[tuple[Signal, bytes]]]:
    found = defaultdict(list)
    query = select(fragments.c.id, fragments.c.trace_id, fragments.c.signal, fragments.c.body)
    # Sorted here, since the database would copy every body to do it.
    for _, trace_id, signal, body in sorted(connection.execute(query.where(fragments.c.trace_id.in_(trace_ids)))):
        found[trace_id].append((signal, body))
    return found


def postpone(connection: Connection, due_at: Mapping[str, float]) -> None:
    if due_at:
        statement = update(waiting).where(waiting.c.trace_id == bindparam("id")).values(due_at=bindparam("until"))
        connection.execute(statement, [{"id": trace_id, "until": until} for trace_id, until in due_at.items()])


def put_off(connection: Connection, trace_ids: Collection[str], until: float) -> None:
    if trace_ids:
        connection.execute(update(waiting).where(waiting.c.trace_id.in_(trace_ids)).values(due_at=until))


def keep_for_grace(connection: Connection, trace_ids: Collection[str], until: float) -> None:
    if trace_ids:
        connection.execute(update(waiting).where(waiting.c.trace_id.in_(trace_ids)).values(decided=True, due_at=until))


def remove_expired(connection: Connection, now: float, limit: int) -> int:
    """Deletes traces whose grace period is over, and returns how many."""
    over = select(waiting.c.trace_id).where(waiting.c.due_at <= now, waiting.c.decided).limit(limit)
    trace_ids = connection.scalars(over.with_for_update(skip_locked=True)).all()
    remove(connection, trace_ids)
    return len(trace_ids)


def remove(connection: Connection, trace_ids: Collection[str]) -> None:
    if trace_ids:
        connection.execute(delete(waiting).where(waiting.c.trace_id.in_(trace_ids)))
        connection.execute(delete(fragments).where(fragments.c.trace_id.in_(trace_ids)))


def any_due(connection: Connection, now: float) -> bool:
    due = waiting.c.decided.in_([False, True]) & (waiting.c.due_at <= now)
    return connection.scalar(select(waiting.c.due_at).where(due).limit(1)) is not None


def find(connection: Connection, trace_id: str) -> Due | None:
    row = connection.execute(_WAITING.where(waiting.c.trace_id == trace_id)).first()
    return Due(*row) if row else None


def undecided(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(~waiting.c.decided)) or 0


def never_decided(connection: Connection) -> int:
    """The traces that the traffic table does not count yet."""
    remembered = exists().where(decisions.c.trace_id == waiting.c.trace_id)
    return connection.execute(select(func.count()).where(~waiting.c.decided, ~remembered)).scalar_one()


def size(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(waiting.c.bytes))) or 0)
