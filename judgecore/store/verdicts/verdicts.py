"""Stores verdicts. An escalated one is first stored as pending, so that rates can use its cheap judgment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Table,
    Text,
    bindparam,
    delete,
    func,
    select,
    type_coerce,
    update,
)

from judgecore.store.sql import Document, insert_rows, metadata
from judgecore.store.verdicts import rollups, search
from judgecore.verdict import Verdict

# `verdict` is the whole record; the other columns repeat the parts of it that queries need.
verdicts = Table(
    "verdicts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in search.IDENTITY),
    Column("traced_at", Double, nullable=False, index=True),
    Column("status", Text, nullable=False, index=True),
    Column("tier", Text, nullable=False),
    Column("label", Text),
    Column("first_score", Double),
    Column("first_passed", Boolean),
    Column("stratum", Text, nullable=False),
    Column("segments", Document(dict[str, str]), nullable=False),
    Column("verdict", Document(Verdict), nullable=False),
    Index(None, "rubric", "rubric_version", "traced_at"),
)


@dataclass(frozen=True)
class Filter:
    """Every field that is set must match. `since` and `until` are by the traces' own time."""

    trace_ids: Collection[str] | None = None
    rubric: str | None = None
    rubric_version: str | None = None
    status: str | None = None
    label: str | None = None
    tier: str | None = None
    stratum: str | None = None
    segments: dict[str, str] = field(default_factory=dict)
    since: float | None = None
    until: float | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        yield verdicts.c.status == self.status if self.status else verdicts.c.status != "pending"
        yield from self.conditions_at_any_status()

    def conditions_at_any_status(self) -> Iterator[ColumnElement[bool]]:
        for name in ("rubric", "rubric_version", "label", "tier", "stratum"):
            if (value := getattr(self, name)) is not None:
                yield verdicts.c[name] == value
        if self.trace_ids is not None:
            yield verdicts.c.trace_id.in_(self.trace_ids)
        if self.since is not None:
            yield verdicts.c.traced_at >= self.since
        if self.until is not None:
            yield verdicts.c.traced_at < self.until
        for name, value in self.segments.items():
            pair = orjson.dumps({name: value}).decode()[1:-1]
            # LIKE would ignore letter case on SQLite and heed it on PostgreSQL.
            text = type_coerce(verdicts.c.segments, Text)
            yield func.replace(text, pair, "") != text


def save(connection: Connection, new: Sequence[Verdict], only_counted: Sequence[Verdict] = ()) -> list[Verdict]:
    """Stores each verdict unless a finished one has its identity, and returns those it stored.

    Those in `only_counted` go into the hourly sums and are not stored.
    Workers wait for each other's rollup rows, so call it once in a transaction, and as late as may be.
    """
    # Of two with one identity the first finished one counts, as it would in separate calls.
    by_identity: dict[tuple[str, ...], Verdict] = {}
    for verdict in new:
        if by_identity.setdefault(verdict.identity, verdict).status == "pending":
            by_identity[verdict.identity] = verdict
    if not by_identity and not only_counted:
        return []
    rows = [_row(by_identity[identity]) for identity in sorted(by_identity)]
    unless_there = f"ON CONFLICT DO NOTHING RETURNING {', '.join(search.IDENTITY)}"
    added = set(map(tuple, insert_rows(connection, verdicts, rows, unless_there)))
    replaced = _replace_pending(connection, {key: value for key, value in by_identity.items() if key not in added})
    stored = [verdict for identity, verdict in by_identity.items() if identity in added or identity in replaced]
    search.add(connection, stored)
    rollups.change(
        connection,
        added=[*(verdict for identity, verdict in by_identity.items() if identity in added), *only_counted],
        replaced=[(old, by_identity[identity]) for identity, old in replaced.items()],
    )
    return stored


def _replace_pending(connection: Connection, new: Mapping[tuple[str, ...], Verdict]) -> dict[tuple[str, ...], Verdict]:
    """Returns the verdicts that were there before."""
    if not new:
        return {}
    query = select(verdicts.c.verdict).where(
        verdicts.c.trace_id.in_({verdict.subject_id for verdict in new.values()}),
        verdicts.c.rubric.in_({verdict.rubric for verdict in new.values()}),
        verdicts.c.status == "pending",
    )
    pending = connection.scalars(query.order_by(*verdicts.primary_key).with_for_update())
    old = {verdict.identity: verdict for verdict in pending if verdict.identity in new}
    if old:
        statement = update(verdicts).where(*(verdicts.c[name] == bindparam(f"its_{name}") for name in search.IDENTITY))
        names = [f"its_{column.name}" if column.primary_key else column.name for column in verdicts.c]
        connection.execute(statement, [dict(zip(names, _row(new[identity]), strict=True)) for identity in old])
    return old


def withdraw(connection: Connection, wanted: Filter) -> list[Verdict]:
    """Deletes the matching verdicts, takes them out of the hourly sums, and returns them."""
    gone = list(connection.scalars(delete(verdicts).where(*wanted.conditions()).returning(verdicts.c.verdict)))
    search.remove(connection, gone)
    rollups.change(connection, removed=gone)
    return gone


def _row(verdict: Verdict) -> tuple[Any, ...]:
    final, first = verdict.final, verdict.first
    outcome = (verdict.status, final.tier, final.label, first.score, first.passed)
    return (*verdict.identity, verdict.traced_at, *outcome, verdict.stratum, verdict.segments, verdict)


def find(connection: Connection, wanted: Filter, limit: int | None = None) -> Iterator[Verdict]:
    """Newest trace first. Pending verdicts are left out unless asked for by status."""
    query = select(verdicts.c.verdict).where(*wanted.conditions()).order_by(verdicts.c.traced_at.desc()).limit(limit)
    return iter(connection.scalars(query.execution_options(yield_per=500)))


def cheap_tier_failures(connection: Connection, wanted: Filter, limit: int) -> list[Verdict]:
    """Returns the verdicts that the cheap tier failed, newest first and including pending ones."""
    query = select(verdicts.c.verdict).where(*wanted.conditions_at_any_status(), ~verdicts.c.first_passed)
    return list(connection.scalars(query.order_by(verdicts.c.traced_at.desc()).limit(limit)))


def count(connection: Connection) -> dict[str, int]:
    """Counts by status. Nearly all are scored, and counting every row is many times quicker than counting those."""
    query = select(verdicts.c.status, func.count()).where(verdicts.c.status.in_(["pending", "unscored"]))
    others = dict(connection.execute(query.group_by(verdicts.c.status)).all())
    total = connection.execute(select(func.count()).select_from(verdicts)).scalar_one()
    return others | {"scored": total - sum(others.values())}


def recent_first_scores(connection: Connection, rubric: str, version: str, limit: int) -> list[float]:
    """Returns the cheap tier's scores, newest first."""
    query = select(verdicts.c.first_score).where(
        verdicts.c.rubric == rubric, verdicts.c.rubric_version == version, verdicts.c.first_score.is_not(None)
    )
    return list(connection.scalars(query.order_by(verdicts.c.traced_at.desc()).limit(limit)))
