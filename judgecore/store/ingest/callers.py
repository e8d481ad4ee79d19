"""Records which services are called by other services that also export their spans to tracejudge."""

from collections.abc import Iterable
from enum import IntEnum

from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.sql import hold_lock
from judgecore.times import DAY

_NAME = "exporting_callers"
_MOST_SERVICES = 1000
_REMEMBERED_DAYS = 7


class Callers(IntEnum):
    """What has been seen of a service's callers. A higher value calls for a longer wait."""

    NEVER_EXPORT = 0
    EXPORT = 1
    EXPORT_LATE = 2


def known(connection: Connection, now: float) -> dict[str, Callers]:
    """Returns what was seen, by service key. The callers of a service that is missing never export."""
    return {key: Callers(seen) for key, (seen, _) in _unexpired(connection, now).items()}


def note(connection: Connection, sightings: Iterable[tuple[str, Callers]], now: float) -> None:
    if not (distinct := set(sightings)):
        return
    hold_lock(connection, _NAME)
    before = _unexpired(connection, now)
    after = dict(before)
    for key, seen in distinct:
        after[key] = [max(int(seen), after.get(key, [0])[0]), int(now // DAY)]
    if after != before:
        state.put(connection, _NAME, dict(sorted(after.items(), key=lambda item: -item[1][1])[:_MOST_SERVICES]))


def _unexpired(connection: Connection, now: float) -> dict[str, list[int]]:
    """Each value is a `Callers` number and the day on which a caller's span last arrived."""
    stored = state.get(connection, _NAME) or {}
    return {key: entry for key, entry in stored.items() if now // DAY - entry[1] <= _REMEMBERED_DAYS}
