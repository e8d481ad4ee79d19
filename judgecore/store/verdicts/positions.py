"""Numbers verdicts in the order in which they are stored or changed, so that a reader can go on where it stopped.

On PostgreSQL, workers commit in another order than they take their numbers. So a writer holds a shared advisory lock,
whose key is the last number given out before its own, and readers stop at the lowest such key. No one ever waits.
"""

from sqlalchemy import Connection, text

from judgecore.store import state

# SQLite counts in this entry of `state`. PostgreSQL adds its sequence to it, so a copied database goes on counting.
_COUNTER = "verdict_positions"
_LAST_ON_POSTGRESQL = f"""(SELECT start, start + last_value AS last FROM verdict_positions,
    (SELECT COALESCE(MAX(value::bigint), 0) AS start FROM state WHERE name = '{_COUNTER}') AS counter) AS given"""
# Adding this to a lock's key sets it apart from the keys of `hold_lock`, which have 32 bits.
_FIRST_KEY = 1 << 62
_TAKE = text(
    f"""SELECT start + nextval('verdict_positions') FROM generate_series(1, :count),
    (SELECT start, pg_advisory_xact_lock_shared({_FIRST_KEY} + last) FROM {_LAST_ON_POSTGRESQL}) AS locked"""
)
_BEFORE_OPEN_WRITES = text(
    f"""SELECT MIN(key) - {_FIRST_KEY} FROM (
        SELECT (classid::bigint << 32) | objid::bigint AS key FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) AS held WHERE key >= {_FIRST_KEY}"""
)


def take(connection: Connection, count: int) -> list[int]:
    """Returns new positions in rising order. Positions that are not used leave a gap."""
    if connection.dialect.name == "postgresql":
        return sorted(connection.scalars(_TAKE, {"count": count}))
    last = last_taken(connection)
    state.put(connection, _COUNTER, last + count)
    return list(range(last + 1, last + count + 1))


def last_taken(connection: Connection) -> int:
    if connection.dialect.name == "postgresql":
        return int(connection.execute(text(f"SELECT last FROM {_LAST_ON_POSTGRESQL}")).scalar_one())
    return int(state.get(connection, _COUNTER) or 0)


def last_settled(connection: Connection) -> int:
    """Returns a position up to which every verdict has been committed, or never will be."""
    # This is read before the locks: whoever took a position up to it either still holds a lock or has finished.
    last: int = connection.scalar(text("SELECT MAX(position) FROM verdicts")) or 0
    before_open = connection.scalar(_BEFORE_OPEN_WRITES) if connection.dialect.name == "postgresql" else None
    return last if before_open is None else min(last, before_open)
