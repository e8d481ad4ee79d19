"""Keeps short lists of oddities in the traffic, each with the time it was last seen, for `doctor` and `status`."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock

_MOST_KEPT = 12


@dataclass(frozen=True)
class RecentlySeen:
    name: str

    def note(self, connection: Connection, texts: Collection[str], now: float) -> None:
        """Keeps the texts that were seen last."""
        if texts:
            hold_lock(connection, self.name)
            seen_at = (state.get(connection, self.name) or {}) | dict.fromkeys(texts, now)
            newest_first = sorted(seen_at.items(), key=lambda pair: (-pair[1], pair[0]))
            state.put(connection, self.name, dict(newest_first[:_MOST_KEPT]))

    def seen_since(self, connection: Connection, since: float) -> list[str]:
        return sorted(text for text, at in (state.get(connection, self.name) or {}).items() if at >= since)


# These are unknown attributes that held text in traces with no readable content.
unread_keys = RecentlySeen("unread_keys")
# These are conversation ids that are constants, or that several users share.
shared_ids = RecentlySeen("shared_conversation_ids")
