"""Stored verdicts. An escalated one is stored first as pending, so that figures can use its first judgment."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import Boolean, Column, ColumnElement, Connection, Double, Index, Table, Text, func, select, type_coerce

from judgecore.store.sql import Document, metadata, upsert
from judgecore.verdict import Verdict

_IDENTITY = ("trace_id", "rubric", "rubric_version")

# `verdict` is the whole record; the other columns repeat the parts of it that queries need.
verdicts = Table(
    "verdicts",
    metadata,
    *(Column(name, Text, primary_key=True) for name in _IDENTITY),
    Column("traced_at", Double, nullable=False, index=True),
    Column("judged_at", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("tier", Text, nullable=False),
    Column("label", Text),
    Column("passed", Boolean),
    Column("first_score", Double),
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


def save(connection: Connection, new: Sequence[Verdict]) -> list[Verdict]:
    """Stores each verdict unless a finished one has its identity, and returns those it stored."""
    if not new:
        return []
    insert = upsert(connection, verdicts)
    statement = insert.on_conflict_do_update(
        index_elements=_IDENTITY,
        set_={column.name: insert.excluded[column.name] for column in verdicts.c if not column.primary_key},
        where=verdicts.c.status == "pending",
    ).returning(*verdicts.primary_key)
    stored = {tuple(row) for row in connection.execute(statement, [_row(verdict) for verdict in new])}
    return [verdict for verdict in new if (verdict.trace_id, verdict.rubric, verdict.rubric_version) in stored]


def _row(verdict: Verdict) -> dict[str, Any]:
    copied = (*_IDENTITY, "traced_at", "judged_at", "status", "stratum", "segments")
    return {name: getattr(verdict, name) for name in copied} | {
        "tier": verdict.final.tier,
        "label": verdict.final.label,
        "passed": verdict.final.passed,
        "first_score": verdict.first.score,
        "verdict": verdict,
    }


def find(connection: Connection, wanted: Filter, limit: int | None = None) -> Iterator[Verdict]:
    """Newest trace first. Pending verdicts are left out unless asked for by status."""
    query = select(verdicts.c.verdict).where(*wanted.conditions()).order_by(verdicts.c.traced_at.desc()).limit(limit)
    return iter(connection.scalars(query.execution_options(yield_per=500)))


def count(connection: Connection) -> dict[str, int]:
    query = select(verdicts.c.status, func.count()).group_by(verdicts.c.status)
    return dict(connection.execute(query).all())


def recent_first_scores(connection: Connection, rubric: str, version: str, limit: int) -> list[float]:
    """Newest first."""
    query = select(verdicts.c.first_score).where(
        verdicts.c.rubric == rubric, verdicts.c.rubric_version == version, verdicts.c.first_score.is_not(None)
    )
    return list(connection.scalars(query.order_by(verdicts.c.traced_at.desc()).limit(limit)))
