"""Stores spans as they were received, until their trace is sampled or dropped. They are not yet masked."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeVar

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
    false,
    func,
    select,
    true,
    update,
)

from judgecore.fragment import BufferedSignal, Fragment, sizes_by_trace
from judgecore.store.ingest.decisions import decisions
from judgecore.store.sql import RowId, among, any_row, insert_rows, metadata
from judgecore.times import HOUR

# A trace that never goes quiet, as when a bug reuses one id, comes due at this age all the same.
LONGEST_OPEN_SECONDS = 6 * HOUR
_ROUND_BYTES = 16 * 2**20
# A held turn has no end of its own: the decision about its conversation releases it.
_NEVER = 1e18

T = TypeVar("T")

# A row per buffered trace. Once `decided`, it stays only for the grace period, and a new span reopens it.
# Trace ids are random, so each write to an index of them touches a page of its own. The buffer has just one.
waiting = Table(
    "waiting",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("trace_id", Text, nullable=False, index=True, unique=True),
    Column("due_at", Double, nullable=False),
    Column("first_seen_at", Double, nullable=False),
    Column("last_seen_at", Double, nullable=False),
    Column("bytes", RowId, nullable=False),
    Column("decided", Boolean, nullable=False),
    # The service that sent the trace's first spans, and whether any fragment holds something for a judge.
    Column("service", Text, nullable=False, server_default=""),
    Column("has_llm", Boolean, nullable=False, server_default=true()),
    # Whether the trace is a turn that stays past its grace period, until its conversation is decided.
    Column("held", Boolean, nullable=False, server_default=false()),
    Index(None, "decided", "due_at"),
)
fragments = Table(
    "fragments",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("waiting_id", RowId, nullable=False, index=True),
    Column("signal", Text, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("body", LargeBinary, nullable=False),
)


class BufferedTrace(NamedTuple):
    trace_id: str
    first_seen_at: float
    last_seen_at: float
    bytes: int
    decided: bool
    has_llm: bool = True

    @property
    def is_overdue(self) -> bool:
        return self.last_seen_at - self.first_seen_at > LONGEST_OPEN_SECONDS


_REOPEN = f"""ON CONFLICT (trace_id) DO UPDATE SET
    due_at = CASE WHEN waiting.first_seen_at < excluded.last_seen_at - {LONGEST_OPEN_SECONDS}
        THEN waiting.due_at ELSE excluded.due_at END,
    last_seen_at = excluded.last_seen_at, bytes = waiting.bytes + excluded.bytes, decided = excluded.decided,
    has_llm = waiting.has_llm OR excluded.has_llm
    RETURNING trace_id, id"""
_IS_HELD = waiting.c.held & waiting.c.decided
_WAITING = select(*(waiting.c[name] for name in BufferedTrace._fields))


def add(connection: Connection, new: Sequence[Fragment], now: float, due_at: float) -> None:
    services = {part.trace_id: part.service for part in reversed(new)}
    with_llm = {part.trace_id for part in new if part.has_llm}
    opened = [
        (trace_id, due_at, now, now, size, False, services[trace_id], trace_id in with_llm)
        for trace_id, size in sizes_by_trace(new)
    ]
    ids = dict(insert_rows(connection, waiting, opened, _REOPEN, waiting.c.keys()[1:-1]))
    rows = [(ids[part.trace_id], part.signal, part.summary, part.body) for part in new]
    insert_rows(connection, fragments, rows, names=fragments.c.keys()[1:])


def take_due(connection: Connection, now: float, limit: int) -> list[BufferedTrace]:
    """Locks undecided traces against other samplers and against new spans."""
    query = _WAITING.where(waiting.c.due_at <= now, ~waiting.c.decided).order_by(waiting.c.due_at).limit(limit)
    return list(map(BufferedTrace._make, connection.execute(query.with_for_update(skip_locked=True)).all()))


def take(connection: Connection, trace_ids: Collection[str]) -> list[BufferedTrace]:
    # Given `decided` as a condition, SQLite would walk its index through every undecided trace.
    return [due for due in lock(connection, trace_ids) if not due.decided]


def lock(connection: Connection, trace_ids: Collection[str]) -> Iterator[BufferedTrace]:
    query = _WAITING.where(among(connection, waiting.c.trace_id, trace_ids)).order_by(waiting.c.trace_id)
    return map(BufferedTrace._make, connection.execute(query.with_for_update()).all())


def in_rounds(
    items: Sequence[T], size_of: Callable[[T], int] = attrgetter("bytes"), most_bytes: int = 0
) -> Iterator[list[T]]:
    """Splits items into groups of about _ROUND_BYTES, to bound the memory of a read and the log of a delete."""
    before, step = accumulate(map(size_of, items), initial=0), min(most_bytes or _ROUND_BYTES, _ROUND_BYTES)
    for _, group in groupby(zip(items, before, strict=False), key=lambda pair: pair[1] // step):
        yield [entry for entry, _ in group]


def summaries(connection: Connection, trace_ids: Collection[str]) -> dict[str, list[bytes]]:
    found = defaultdict(list)
    for _, trace_id, summary in _fragments_of(connection, trace_ids, fragments.c.summary):
        found[trace_id].append(summary)
    return found


def bodies(connection: Connection, trace_ids: Collection[str]) -> dict[str, list[tuple[BufferedSignal, bytes]]]:
    found = defaultdict(list)
    for _, trace_id, signal, body in _fragments_of(connection, trace_ids, fragments.c.signal, fragments.c.body):
        found[trace_id].append((signal, body))
    return found


def _fragments_of(connection: Connection, trace_ids: Collection[str], *columns: Column[Any]) -> Sequence[Any]:
    """Returns rows in order of arrival. They are sorted here, since the database would copy every body."""
    query = select(fragments.c.id, waiting.c.trace_id, *columns).where(
        fragments.c.waiting_id == waiting.c.id, among(connection, waiting.c.trace_id, trace_ids)
    )
    return sorted(connection.execute(query).all(), key=itemgetter(0))


def postpone(connection: Connection, due_at: Mapping[str, float]) -> None:
    if due_at:
        statement = update(waiting).where(waiting.c.trace_id == bindparam("trace")).values(due_at=bindparam("until"))
        connection.execute(statement, [{"trace": trace_id, "until": until} for trace_id, until in due_at.items()])


def lease(connection: Connection, trace_ids: Collection[str], until: float) -> None:
    if trace_ids:
        connection.execute(update(waiting).where(among(connection, waiting.c.trace_id, trace_ids)).values(due_at=until))


def keep_for_grace(connection: Connection, trace_ids: Collection[str], until: float) -> None:
    if trace_ids:
        statement = update(waiting).where(among(connection, waiting.c.trace_id, trace_ids))
        connection.execute(statement.values(decided=True, due_at=case((waiting.c.held, _NEVER), else_=until)))


def hold(connection: Connection, trace_ids: Collection[str]) -> None:
    """Keeps decided traces until `release` is called for them."""
    if trace_ids:
        statement = update(waiting).where(among(connection, waiting.c.trace_id, trace_ids))
        connection.execute(statement.values(held=True, due_at=_NEVER))


def release(connection: Connection, locked: Sequence[BufferedTrace], keep_seconds: float, now: float) -> None:
    """Deletes held traces. One whose last span came less than `keep_seconds` ago stays for the rest of that time."""
    over = {entry.trace_id for entry in locked if entry.decided and entry.last_seen_at + keep_seconds <= now}
    remove(connection, over)
    if kept := [entry.trace_id for entry in locked if entry.trace_id not in over]:
        due_at = case((waiting.c.decided, waiting.c.last_seen_at + keep_seconds), else_=waiting.c.due_at)
        statement = update(waiting).where(among(connection, waiting.c.trace_id, kept))
        connection.execute(statement.values(held=False, due_at=due_at))


def remove_expired(connection: Connection, now: float, limit: int) -> bool:
    """Deletes some of the traces whose grace period is over, and returns whether more may be left."""
    query = _WAITING.where(waiting.c.due_at <= now, waiting.c.decided).limit(limit)
    over = list(map(BufferedTrace._make, connection.execute(query.with_for_update(skip_locked=True)).all()))
    removed = remove(connection, [entry.trace_id for entry in next(in_rounds(over), [])])
    return len(over) == limit or len(removed) < len(over)


def remove_decided(connection: Connection, trace_ids: Collection[str]) -> None:
    """Ends the grace period of those among the traces that are decided, and not held for a conversation."""
    query = select(waiting.c.trace_id, waiting.c.decided & ~waiting.c.held)
    query = query.where(among(connection, waiting.c.trace_id, trace_ids)).order_by(waiting.c.trace_id)
    remove(connection, [trace_id for trace_id, is_done in connection.execute(query.with_for_update()).all() if is_done])


def most_expendable(
    connection: Connection, without_llm: Collection[str], with_llm: Collection[str], begun_by: float, limit: int
) -> list[BufferedTrace]:
    """Picks traces of the given services to remove early, starting with those that hold nothing for a judge.

    Within a kind the decided go first, then the longest silent. One begun after `begun_by` is still arriving.
    """
    has_llm, service = waiting.c.has_llm, waiting.c.service
    query = _WAITING.where(~_IS_HELD).where(
        (~has_llm & among(connection, service, without_llm))
        | (among(connection, service, with_llm) & (waiting.c.decided | (waiting.c.first_seen_at <= begun_by)))
    )
    query = query.order_by(has_llm, waiting.c.decided.desc(), waiting.c.last_seen_at).limit(limit)
    return list(map(BufferedTrace._make, connection.execute(query).all()))


def remove(connection: Connection, trace_ids: Collection[str]) -> Collection[str]:
    """Deletes the traces, and returns the ids of those that were in the buffer."""
    if not trace_ids:
        return ()
    statement = delete(waiting).where(among(connection, waiting.c.trace_id, trace_ids))
    gone = dict(connection.execute(statement.returning(waiting.c.id, waiting.c.trace_id)).all())
    connection.execute(delete(fragments).where(among(connection, fragments.c.waiting_id, gone)))
    return gone.values()


def any_due(connection: Connection, now: float) -> bool:
    return any_row(connection, waiting.c.decided.in_([False, True]), waiting.c.due_at <= now)


def first_due_at(connection: Connection) -> float | None:
    """Returns the earliest time at which an undecided trace is due."""
    first: float | None = connection.scalar(select(func.min(waiting.c.due_at)).where(waiting.c.decided == false()))
    return first


def find(connection: Connection, trace_id: str) -> BufferedTrace | None:
    row = connection.execute(_WAITING.where(waiting.c.trace_id == trace_id)).first()
    return BufferedTrace(*row) if row else None


def undecided(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(~waiting.c.decided)) or 0


def never_decided(connection: Connection) -> int:
    """Counts the buffered traces that the traffic table does not include yet."""
    remembered = exists().where(decisions.c.trace_id == waiting.c.trace_id)
    return connection.execute(select(func.count()).where(~waiting.c.decided, ~remembered)).scalar_one()


def size(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(waiting.c.bytes))) or 0)


def sizes(connection: Connection) -> tuple[int, int]:
    """Returns the bytes of all traces other than held turns, and the bytes of held turns."""
    total, held = connection.execute(
        select(func.sum(waiting.c.bytes), func.sum(waiting.c.bytes).filter(_IS_HELD))
    ).one()
    return int((total or 0) - (held or 0)), int(held or 0)


def size_by_service(connection: Connection) -> dict[str, int]:
    """Leaves out held turns."""
    query = select(waiting.c.service, func.sum(waiting.c.bytes)).where(~_IS_HELD).group_by(waiting.c.service)
    return {service: int(size) for service, size in connection.execute(query)}
