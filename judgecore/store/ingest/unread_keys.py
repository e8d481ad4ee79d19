"""Records unknown attributes that held text in traces with no readable content, for `doctor` and `status`."""

from collections.abc import Collection

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock

_NAME = "unread_keys"
_MOST_KEPT = 12


def note(connection: Connection, keys: Collection[str], now: float) -> None:
    """Keeps the keys that were seen last."""
    if keys:
        hold_lock(connection, _NAME)
        seen_at = (state.get(connection, _NAME) or {}) | dict.fromkeys(keys, now)
        state.put(connection, _NAME, dict(sorted(seen_at.items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_KEPT]))


def seen_since(connection: Connection, since: float) -> list[str]:
    return sorted(key for key, at in (state.get(connection, _NAME) or {}).items() if at >= since)
