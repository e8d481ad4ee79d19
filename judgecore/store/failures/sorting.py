"""Finds the failures that wait to be sorted into modes, and stores the outcome for each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, update

from judgecore.failure_mode import OTHER_MODE
from judgecore.store.failures import modes
from judgecore.store.failures.failures import failures
from judgecore.store.sql import among, unindexed
from judgecore.store.verdicts.verdicts import verdicts


class StoredFailure(NamedTuple):
    rubric: str
    traced_at: float
    trace_id: str
    rubric_version: str
    weight: float
    user_id: str | None
    due_at: float | None
    sort_probability: float | None
    mode_id: int | None
    tries: int
    examined: bool

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.trace_id, self.rubric, self.rubric_version


_NEWEST_FIRST = select(*failures.c[StoredFailure._fields]).order_by(
    *(column.desc() for column in failures.c["traced_at", "trace_id", "rubric_version"])
)


def _due(rubric: str, after: float, until: float) -> list[ColumnElement[bool]]:
    # SQLite uses the index of waiting rows only if the query repeats that index's condition.
    return [failures.c.rubric == rubric, failures.c.due_at.is_not(None), failures.c.due_at.between(after, until)]


def due(
    connection: Connection, rubric: str, after: float, until: float, limit: int | None = None
) -> list[StoredFailure]:
    """Returns the failures that came due between the two times, newest trace first."""
    return list(
        map(StoredFailure._make, connection.execute(_NEWEST_FIRST.where(*_due(rubric, after, until)).limit(limit)))
    )


def count_due(connection: Connection, rubric: str, after: float, until: float) -> int:
    return connection.scalar(select(func.count()).where(*_due(rubric, after, until))) or 0


def latest(connection: Connection, rubric: str, limit: int, only_sorted: bool) -> list[StoredFailure]:
    query = _NEWEST_FIRST.where(failures.c.rubric == rubric).limit(limit)
    # `unindexed` keeps SQLite from reading the index of modes, whose rows are not in the order of time.
    query = query.where(unindexed(failures.c.mode_id).is_not(None)) if only_sorted else query
    return list(map(StoredFailure._make, connection.execute(query)))


def reasoning(connection: Connection, wanted: Sequence[StoredFailure]) -> dict[StoredFailure, str]:
    """Leaves out the failures whose verdict is gone or gives no reason, as those of a distilled judge do not."""
    query = select(verdicts.c.verdict).where(among(connection, verdicts.c.trace_id, {each.trace_id for each in wanted}))
    found = {verdict.identity: (verdict.final.reasoning or "").strip() for verdict in connection.scalars(query)}
    return {each: text for each in wanted if (text := found.get(each.identity))}


def store_modes(connection: Connection, rubric: str, sorted_into: Mapping[StoredFailure, int]) -> None:
    """A mode may have been merged or deleted since the model was asked. A failure of a deleted one stays due."""
    modes.lock(connection)
    present = {OTHER_MODE: OTHER_MODE} | {
        mode.id: mode.merged_into or mode.id for mode in modes.catalogue(connection, rubric)
    }
    done = [
        each._replace(mode_id=present[mode_id], sort_probability=each.sort_probability or 1.0, due_at=None, tries=0)
        for each, mode_id in sorted_into.items()
        if mode_id in present
    ]
    save(connection, done, "mode_id", "sort_probability", "due_at", "tries")


def sort_others_again(connection: Connection, rubric: str) -> None:
    """They count as `OTHER_MODE` until then. Being due at time 0 puts them behind the failures that are new."""
    connection.execute(update(failures).filter_by(rubric=rubric, mode_id=OTHER_MODE).values(due_at=0))


def save(connection: Connection, changed: Sequence[StoredFailure], *names: str) -> None:
    """Writes the named fields of each failure that still has a row."""
    key = failures.primary_key.c.keys()
    statement = update(failures).where(*(failures.c[name] == bindparam(f"its_{name}") for name in key))
    rows: list[dict[str, Any]] = [
        {f"its_{name}": getattr(each, name) for name in key} | {name: getattr(each, name) for name in names}
        for each in sorted(changed, key=lambda each: each.identity)
    ]
    if rows:
        connection.execute(statement, rows)
