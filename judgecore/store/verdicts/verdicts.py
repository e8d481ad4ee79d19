"""Stores verdicts. An escalated one is first stored as pending, so that rates can use its cheap judgment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Table,
    Text,
    bindparam,
    case,
    delete,
    false,
    func,
    select,
    tuple_,
    type_coerce,
    update,
)

from judgecore.failure_mode import FailureMode
from judgecore.store.failures import failures
from judgecore.store.ingest.samples import LONGEST_USER_ID
from judgecore.store.sql import AnyText, Document, among, hold_lock, insert_rows, metadata, unindexed
from judgecore.store.verdicts import positions
from judgecore.store.verdicts.search_index import search
from judgecore.store.verdicts.sums import rollups
from judgecore.store.verdicts.sums.combinations import has_segment
from judgecore.trace import Scope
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
    Column("conversation_id", AnyText),
    Column("user_id", AnyText),
    # Only a verdict on a whole conversation has this key, which all of its revisions share.
    Column("conversation_key", Text),
    Column("replaced", Boolean, nullable=False, server_default=false()),
    # Other judges' verdicts on this conversation that are only in the hourly sums, and must leave them with this one.
    Column("also_counted", Document(list[Verdict])),
    Column("request_fingerprint", Text),
    # This is the place in the order of judging. Every change to `verdict` or its feedback must take a new one.
    Column("position", BigInteger, index=True),
    Index(None, "rubric", "rubric_version", "traced_at"),
)
for _column in verdicts.c["conversation_id", "user_id", "conversation_key"]:
    Index(None, _column, sqlite_where=_column.is_not(None), postgresql_where=_column.is_not(None))
_WRITTEN = [column.name for column in verdicts.c if column.name != "also_counted"]
_BY_TIME = verdicts.c[("traced_at", *search.IDENTITY)]
_failure = failures.failures.c


@dataclass(frozen=True)
class Filter:
    """Every field that is set must match. `since` and `until` are by the traces' own time.

    `trace_ids` are subject ids. A replaced verdict matches only if they name it, or `with_replaced` is set.
    `before` is the trace time and the identity of a verdict, and keeps those that `find` lists after it.
    `in_pages` keeps the database on the index of the list's order, where another index would need a sort for each page.
    """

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
    conversation_ids: Collection[str] | None = None
    user_ids: Collection[str] | None = None
    scope: Scope | None = None
    with_replaced: bool = False
    mode: FailureMode | None = None
    before: tuple[float, str, str, str] | None = None
    in_pages: bool = False

    @property
    def names_ids(self) -> bool:
        return any((self.trace_ids, self.conversation_ids, self.user_ids))

    @property
    def order(self) -> Sequence[ColumnElement[Any]]:
        """A mode's verdicts are joined to its failures, whose index has them in this order already."""
        return [_failure[column.name] if self.mode and not self.names_ids else column for column in _BY_TIME]

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        status = unindexed(verdicts.c.status) if self.in_pages and self.status == "scored" else verdicts.c.status
        yield status == self.status if self.status else status != "pending"
        yield from self.conditions_at_any_status()

    def conditions_at_any_status(self) -> Iterator[ColumnElement[bool]]:
        has_ids = self.conversation_ids is not None or self.user_ids is not None
        if self.label is not None:
            yield _has_label(self.label)
        for name in ("rubric", "rubric_version", "tier", "stratum"):
            if (value := getattr(self, name)) is not None:
                # `unindexed` keeps SQLite from preferring the rubric's index to that of an id.
                yield (unindexed(verdicts.c[name]) if has_ids or self.in_pages else verdicts.c[name]) == value
        if self.trace_ids is not None:
            yield verdicts.c.trace_id.in_(self.trace_ids)
        elif not self.with_replaced:
            yield ~verdicts.c.replaced
        for name, ids in (("conversation_id", self.conversation_ids), ("user_id", self.user_ids)):
            if ids is not None:
                yield verdicts.c[name].in_([*map(_indexed, ids)])
        if self.mode:
            yield from self._in_mode(self.mode)
        if self.scope:
            key = verdicts.c.conversation_key
            yield key.is_(None) if self.scope == "trace" else key.is_not(None)
        yield from self.time_conditions()
        for name, value in self.segments.items():
            yield has_segment(verdicts.c.segments, name, value)

    def _in_mode(self, mode: FailureMode) -> Iterator[ColumnElement[bool]]:
        """Looks up the mode of each verdict that ids have named, or else starts from the mode's failures."""
        mode_id = mode.merged_into or mode.id
        if self.names_ids:
            its_mode = select(_failure.mode_id).where(*(_failure[each.name] == each for each in _BY_TIME))
            yield its_mode.scalar_subquery() == mode_id
        else:
            yield from (_failure[name] == verdicts.c[name] for name in search.IDENTITY)
            yield from (_failure.rubric == mode.rubric, _failure.mode_id == mode_id)

    def time_conditions(self) -> Iterator[ColumnElement[bool]]:
        # The sum keeps PostgreSQL from reading the index of times as well as that of a few ids.
        at = self.order[0] if self.trace_ids is None else self.order[0] + 0
        if self.since is not None:
            yield at >= self.since
        # Given two upper bounds, SQLite may start its search from the wrong one.
        if self.before and (self.until is None or self.before[0] < self.until):
            yield (at <= self.before[0]) & (tuple_(*self.order) < self.before)
        elif self.until is not None:
            yield at < self.until


def _has_label(label: str) -> ColumnElement[bool]:
    """Under a rubric with levels, "pass" and "fail" stand for every level that passes or fails."""
    named = verdicts.c.label == label
    if label not in ("pass", "fail"):
        return named
    passed = label == "pass"
    # No column has the strong tier's outcome. In the JSON, whose keys are sorted, its judgment comes after the first.
    by_strong = type_coerce(verdicts.c.verdict, Text).like(f'%"strong":{{%"passed":{str(passed).lower()}%')
    by_level = case((verdicts.c.tier == "strong", by_strong), else_=verdicts.c.first_passed == passed)
    return named | (verdicts.c.label.not_in(["pass", "fail"]) & by_level)


def save(
    connection: Connection,
    new: Sequence[Verdict],
    only_counted: Sequence[Verdict] = (),
    words: Mapping[str, set[str]] | None = None,
) -> list[Verdict]:
    """Stores each verdict unless a finished one has its identity, and returns those it stored.

    Those in `only_counted` go into the hourly sums and are not stored. Of a conversation's revisions only the latest
    counts, whichever is saved first. `words` spares reading a subject's transcript again to make it searchable.
    Workers wait for each other's rollup rows, so call it once in a transaction, and as late as may be.
    """
    outdated, uncounted = _replace_earlier_revisions(connection, new, only_counted)
    # Of two with one identity the first finished one counts, as it would in separate calls.
    by_identity: dict[tuple[str, ...], Verdict] = {}
    for verdict in (replace(each, replaced=True) if each.identity in outdated else each for each in new):
        if by_identity.setdefault(verdict.identity, verdict).status == "pending":
            by_identity[verdict.identity] = verdict
    if not by_identity and not only_counted:
        return []
    numbered = zip(sorted(by_identity), positions.take(connection, len(by_identity)), strict=True)
    rows = {identity: _row(by_identity[identity], position) for identity, position in numbered}
    unless_there = f"ON CONFLICT DO NOTHING RETURNING {', '.join(search.IDENTITY)}"
    added = set(map(tuple, insert_rows(connection, verdicts, rows.values(), unless_there, _WRITTEN)))
    pending = _replace_pending(connection, {identity: row for identity, row in rows.items() if identity not in added})
    stored = [verdict for identity, verdict in by_identity.items() if identity in added or identity in pending]
    search.add(connection, [verdict for verdict in stored if not verdict.replaced], words or {})
    failures.remove(connection, [old for key, old in pending.items() if not failures.is_failure(by_identity[key])])
    failures.add(connection, stored)
    counted = [*(verdict for verdict in stored if verdict.identity in added), *only_counted]
    rollups.change(
        connection,
        added=[verdict for verdict in counted if verdict.identity not in outdated],
        replaced=[(old, by_identity[identity]) for identity, old in pending.items() if identity not in outdated],
        removed=uncounted,
    )
    return stored


def _replace_earlier_revisions(
    connection: Connection, new: Sequence[Verdict], only_counted: Sequence[Verdict]
) -> tuple[set[tuple[str, ...]], list[Verdict]]:
    """Returns the identities of all earlier revisions, stored or new, and the verdicts that must leave the sums."""
    keys = {each.conversation.key for each in (*new, *only_counted) if each.conversation}
    if not keys:
        return set(), []
    # Two workers that each store one revision must not both think theirs the latest.
    hold_lock(connection, "conversation verdicts")
    query = select(verdicts.c.verdict, verdicts.c.also_counted)
    query = query.where(among(connection, verdicts.c.conversation_key, keys)).order_by(*verdicts.primary_key)
    rows = connection.execute(query.with_for_update()).all()
    outdated = _earlier_revisions([*(row.verdict for row in rows), *new])
    uncounted = []
    for stored, also_counted in rows:
        its_row = update(verdicts).filter_by(**dict(zip(search.IDENTITY, stored.identity, strict=True)))
        if stored.identity not in outdated:
            if more := [each for each in only_counted if each.identity == stored.identity]:
                connection.execute(its_row.values(also_counted=[*(also_counted or ()), *more]))
        elif not stored.replaced:
            moved = its_row.values(position=positions.take(connection, 1)[0])
            connection.execute(moved.values(replaced=True, verdict=replace(stored, replaced=True), also_counted=None))
            search.remove(connection, [stored])
            failures.remove(connection, [stored])
            uncounted += [stored, *(also_counted or ())]
    return outdated, uncounted


def _earlier_revisions(found: Sequence[Verdict]) -> set[tuple[str, ...]]:
    """One that was replaced stays so, even if the verdict that replaced it has since been deleted."""
    revisions = [
        ((each.conversation.key, each.rubric, each.rubric_version), each.conversation.revision, each)
        for each in found
        if each.conversation
    ]
    latest = {group: revision for group, revision, _ in sorted(revisions, key=lambda entry: entry[1])}
    return {each.identity for group, revision, each in revisions if each.replaced or revision < latest[group]}


def _replace_pending(
    connection: Connection, new: Mapping[tuple[str, ...], tuple[Any, ...]]
) -> dict[tuple[str, ...], Verdict]:
    """Takes the new rows by their identities, and returns the verdicts that were there before."""
    if not new:
        return {}
    query = select(verdicts.c.verdict).where(
        verdicts.c.trace_id.in_({subject_id for subject_id, _, _ in new}),
        verdicts.c.rubric.in_({rubric for _, rubric, _ in new}),
        verdicts.c.status == "pending",
    )
    pending = connection.scalars(query.order_by(*verdicts.primary_key).with_for_update())
    old = {verdict.identity: verdict for verdict in pending if verdict.identity in new}
    if old:
        statement = update(verdicts).where(*(verdicts.c[name] == bindparam(f"its_{name}") for name in search.IDENTITY))
        names = [f"its_{name}" if name in search.IDENTITY else name for name in _WRITTEN]
        connection.execute(statement, [dict(zip(names, new[identity], strict=True)) for identity in old])
    return old


def withdraw(connection: Connection, wanted: Filter) -> list[Verdict]:
    """Deletes the matching verdicts, takes them out of the hourly sums, and returns them."""
    gone = list(connection.scalars(delete(verdicts).where(*wanted.conditions()).returning(verdicts.c.verdict)))
    search.remove(connection, gone)
    failures.remove(connection, gone)
    rollups.change(connection, removed=[verdict for verdict in gone if not verdict.replaced])
    return gone


def _row(verdict: Verdict, position: int) -> tuple[Any, ...]:
    final, first = verdict.final, verdict.first
    outcome = (verdict.status, final.tier, final.label, first.score, first.passed)
    ids = (_indexed(verdict.conversation_id), _indexed(verdict.user_id))
    revision = (verdict.conversation and verdict.conversation.key, verdict.replaced)
    record = (verdict.stratum, verdict.segments, verdict)
    fingerprint = verdict.request_fingerprint
    return (*verdict.identity, verdict.traced_at, *outcome, *record, *ids, *revision, fingerprint, position)


def _indexed(id_: str | None) -> str | None:
    return id_ and id_[:LONGEST_USER_ID]


def find(connection: Connection, wanted: Filter, limit: int | None = None) -> Iterator[Verdict]:
    """Newest trace first. Pending verdicts are left out unless asked for by status."""
    query = select(verdicts.c.verdict).where(*wanted.conditions()).order_by(*(each.desc() for each in wanted.order))
    return iter(connection.scalars(query.limit(limit).execution_options(yield_per=500)))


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
    return list(connection.scalars(query.order_by(verdicts.c.traced_at.desc(), verdicts.c.trace_id).limit(limit)))
