"""Pages of verdicts, found through the search index."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from sqlalchemy import Connection, Select, and_, column, func, select, table

from judgecore.store.sql import any_row
from judgecore.store.verdicts.search import ID_FIELDS, day_term, entries, first_id_at, time_of, value_term, words
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.times import DAY
from judgecore.verdict import Verdict

_full_text = table("verdict_terms", column("rowid"), column("verdict_terms"))
_PAST_EVERY_ID = (1 << 63) - 1
_NEWEST_TRIED_FIRST = 10_000
_FEW_MATCHES = 5000


@dataclass(frozen=True)
class VerdictSearch:
    """Everything that is set must match. `label` may be "unscored", and `segment` is written "name=value".

    A verdict need not have the words of `text` if its conversation id or its user id is among `ids`.
    """

    text: str = ""
    rubric: str = ""
    label: str = ""
    tier: str = ""
    segment: str = ""
    since: float | None = None
    until: float | None = None
    ids: Collection[str] = ()

    @property
    def filter_terms(self) -> list[str]:
        values = {field: getattr(self, field) for field in ("rubric", "label", "tier", "segment")}
        return [value_term(field, value) for field, value in values.items() if value]


class VerdictPage(NamedTuple):
    """`older` is the `before` of the next page, if there is one."""

    verdicts: list[Verdict]
    older: int | None


def page(connection: Connection, search: VerdictSearch, size: int, before: int | None = None) -> VerdictPage:
    """Returns one page of the matching verdicts, newest trace first."""
    low = first_id_at(search.since or 0)
    high = _PAST_EVERY_ID if search.until is None else first_id_at(search.until)
    high = high if before is None else min(high, before)
    matching: set[int] = set()
    for terms in (words(search.text), *([term] for term in _id_terms(connection, search.ids))):
        matching.update(_newest_ids(connection, [*terms, *search.filter_terms], low, high, size + 1))
    ids = sorted(matching, reverse=True)
    same_verdict = and_(*(entries.c[key.name] == key for key in verdicts.primary_key))
    query = select(verdicts.c.verdict).join_from(entries, verdicts, same_verdict).where(entries.c.id.in_(ids[:size]))
    found = list(connection.scalars(query.order_by(entries.c.id.desc())))
    return VerdictPage(found, ids[size - 1] if len(ids) > size else None)


def _id_terms(connection: Connection, ids: Collection[str]) -> list[str]:
    """Leaves out the ids that no verdict has, since a term that matches nothing is the slowest to search for."""
    pairs = product(ID_FIELDS, ids)
    return [value_term(name, each) for name, each in pairs if any_row(connection, verdicts.c[f"{name}_id"] == each)]


def _newest_ids(connection: Connection, terms: list[str], low: int, high: int, limit: int) -> list[int]:
    in_range = select(entries.c.id).where(entries.c.id >= low, entries.c.id < high)
    if not terms:
        return _newest(connection, in_range, limit)
    if connection.dialect.name == "sqlite":
        matches = _full_text.c.verdict_terms.match(" ".join(f'"{term}"' for term in terms))
        found = select(_full_text.c.rowid).where(matches, _full_text.c.rowid >= low, _full_text.c.rowid < high)
        return _newest(connection, found, limit)
    return _newest_in_postgresql(connection, terms, in_range, limit)


def _newest_in_postgresql(connection: Connection, terms: list[str], in_range: Select[int], limit: int) -> list[int]:
    """PostgreSQL's index gives matches in no order, and its planner scans the table even for a rare word. So this looks
    for common terms among the newest entries, for rare ones in the index, and for terms that were common only long ago
    one day at a time.
    """

    # From its tenth run a statement may be planned without its values, and then reads the whole table.
    connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")

    def matches(*more: str) -> Select[int]:
        wanted = entries.c.terms.bool_op("@@")(func.plainto_tsquery("english", " ".join([*terms, *more])))
        return select(in_range.where(wanted).cte().prefix_with("MATERIALIZED").c.id)

    top = in_range.add_columns(entries.c.terms).order_by(entries.c.id.desc()).limit(_NEWEST_TRIED_FIRST).subquery()
    on_top = select(top.c.id).where(top.c.terms.bool_op("@@")(func.plainto_tsquery("english", " ".join(terms))))
    if len(ids := _newest(connection, on_top, limit)) == limit:
        return ids
    if len(ids := list(connection.scalars(matches().limit(_FEW_MATCHES)))) < _FEW_MATCHES:
        return sorted(ids, reverse=True)[:limit]
    ids, unread = [], in_range
    while len(ids) < limit and (next_entry := _newest(connection, unread, 1)):
        moment = time_of(next_entry[0])
        ids += _newest(connection, matches(day_term(moment)), limit - len(ids))
        unread = in_range.where(entries.c.id < first_id_at(moment // DAY * DAY))
    return ids


def _newest(connection: Connection, query: Select[int], limit: int) -> list[int]:
    return list(connection.scalars(query.order_by(query.selected_columns[0].desc()).limit(limit)))
