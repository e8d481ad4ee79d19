"""Remembers which console sessions were signed out, so that every process refuses a copy of their cookie."""

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock

# This key in `state` maps each such session to the time at which its cookie expires anyway.
_ENDED = "ended_sessions"


def end(connection: Connection, session_id: str, expires_at: float, now: float) -> None:
    hold_lock(connection, _ENDED)
    unexpired = {key: expiry for key, expiry in (state.get(connection, _ENDED) or {}).items() if expiry > now}
    state.put(connection, _ENDED, unexpired | {session_id: expires_at})


def has_ended(connection: Connection, session_id: str) -> bool:
    return session_id in (state.get(connection, _ENDED) or {})
