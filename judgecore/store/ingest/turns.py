"""Records which conversation each trace is a turn of. The rows hold no text of the turn, and outlive the buffer."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Column, Connection, Double, Table, Text, delete, false, func, select

from judgecore.store.ingest.buffer import waiting
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.sql import AnyText, Document, among, insert_rows, metadata, put_rows


@dataclass(frozen=True, slots=True)
class TurnDetails:
    """What sampling needs of a turn. `first_span` has a start, an end and an id, and `segments` is a JSON object."""

    first_span: tuple[int, int, str]
    failed_tools: tuple[str, ...] = ()
    conditions_met: tuple[str, ...] = ()
    trace_state: str = ""
    segments: str = "{}"


turns = Table(
    "turns",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("key", Text, nullable=False, index=True),
    Column("started_at", Double, nullable=False),
    # Only `erase` searches by user, so an index would cost ingest more than it saves.
    Column("user_id", AnyText),
    Column("details", Document(TurnDetails), nullable=False),
)


class TurnRecord(NamedTuple):
    """`user_id` is masked. `is_held` tells whether the buffer keeps the turn's spans, which take `bytes`."""

    trace_id: str
    key: str
    started_at: float
    user_id: str | None
    details: TurnDetails
    is_held: bool = False
    bytes: int = 0


IN_ORDER = attrgetter("started_at", "trace_id")


def add(connection: Connection, new: Sequence[TurnRecord]) -> set[str]:
    """Adds or updates the turns, and returns the trace ids of those that were not known before."""
    width = len(turns.c)
    rows = sorted(turn[:width] for turn in new)
    added = {row[0] for row in insert_rows(connection, turns, rows, "ON CONFLICT DO NOTHING RETURNING trace_id")}
    put_rows(connection, turns, [row for row in rows if row[0] not in added])
    return added


def of(connection: Connection, keys: Collection[str]) -> dict[str, list[TurnRecord]]:
    """Returns each conversation's turns in order of their start."""
    query = select(turns, func.coalesce(waiting.c.held, false()), func.coalesce(waiting.c.bytes, 0))
    query = query.outerjoin(waiting, waiting.c.trace_id == turns.c.trace_id).where(among(connection, turns.c.key, keys))
    found = defaultdict(list)
    for turn in sorted(map(TurnRecord._make, connection.execute(query).all()), key=IN_ORDER):
        found[turn.key].append(turn)
    return found


def keys_of(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(turns.c.key).where(among(connection, turns.c.trace_id, trace_ids))))


def of_user(connection: Connection, user_ids: Collection[str]) -> list[str]:
    query = select(turns.c.trace_id).where(turns.c.user_id.in_([each[:LONGEST_USER_ID] for each in user_ids]))
    return list(connection.scalars(query)) if user_ids else []


def lock(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    """Returns those of the turns that have not been erased, and keeps them so until the transaction ends."""
    if not trace_ids:
        return set()
    query = select(turns.c.trace_id).where(among(connection, turns.c.trace_id, trace_ids)).order_by(turns.c.trace_id)
    return set(connection.scalars(query.with_for_update(read=True)))


def remove(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    statement = delete(turns).where(among(connection, turns.c.trace_id, trace_ids))
    return set(connection.scalars(statement.returning(turns.c.trace_id)))
