"""Pages of verdicts, found through the search index."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, column, func, select, table

from judgecore.store.sql import any_row
from judgecore.store.verdicts.search_index.search import ID_FIELDS, day_term, entries, first_id_at, time_of, value_term
from judgecore.store.verdicts.search_index.search_words import wanted_words
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.times import DAY
from judgecore.verdict import Verdict

_full_text = table("verdict_terms", column("rowid"), column("verdict_terms"))
_PAST_EVERY_ID = (1 << 63) - 1
_NEWEST_TRIED_FIRST = 10_000
_FEW_MATCHES = 5000


@dataclass(frozen=True)
class VerdictSearch:
    """Everything that is set must match. `segment` is written "name=value".

    `label` is a rubric's own label, "unscored", or "pass" or "fail" for every label that passes or fails.
    A verdict need not have the words of `text` if its conversation id or its user id is among `ids`.
    `unscored_under` keeps the verdicts that the rates of these `judged_under` versions count as unscored.
    """

    text: str = ""
    rubric: str = ""
    label: str = ""
    tier: str = ""
    segment: str = ""
    since: float | None = None
    until: float | None = None
    ids: Collection[str] = ()
    unscored_under: str = ""

    @property
    def filter_terms(self) -> list[str]:
        values = {field: getattr(self, field) for field in ("rubric", "label", "tier", "segment", "unscored_under")}
        return [value_term(field, value) for field, value in values.items() if value]

    @property
    def id_range(self) -> range:
        return range(first_id_at(self.since or 0), _PAST_EVERY_ID if self.until is None else first_id_at(self.until))


class VerdictPage(NamedTuple):
    """`older` is the `before` of the next page, if there is one."""

    verdicts: list[Verdict]
    older: int | None


def page(connection: Connection, search: VerdictSearch, size: int, before: int | None = None) -> VerdictPage:
    """Returns one page of the matching verdicts, newest trace first."""
    within = search.id_range
    within = within if before is None else range(within.start, min(within.stop, before))
    ids = sorted(_matching_ids(connection, search, within, size + 1, newest=True), reverse=True)
    same_verdict = and_(*(entries.c[key.name] == key for key in verdicts.primary_key))
    query = select(verdicts.c.verdict).join_from(entries, verdicts, same_verdict).where(entries.c.id.in_(ids[:size]))
    found = list(connection.scalars(query.order_by(entries.c.id.desc())))
    return VerdictPage(found, ids[size - 1] if len(ids) > size else None)


def count(connection: Connection, search: VerdictSearch, most: int) -> int:
    """Counts the matching verdicts, and stops at `most`."""
    return min(len(_matching_ids(connection, search, search.id_range, most, newest=False)), most)


def _matching_ids(connection: Connection, search: VerdictSearch, within: range, limit: int, newest: bool) -> set[int]:
    """Returns at least `limit` ids if that many match. With `newest`, the newest ones are among them."""
    in_range = select(entries.c.id).where(entries.c.id >= within.start, entries.c.id < within.stop)
    found: set[int] = set()
    for alternative in _alternatives(connection, search):
        if not (terms := [*alternative, *search.filter_terms]):
            found.update(_newest(connection, in_range, limit))
        elif connection.dialect.name == "sqlite":
            rowid, quoted = _full_text.c.rowid, " ".join(f'"{term}"' for term in terms)
            matches = select(rowid).where(_full_text.c.verdict_terms.match(quoted))
            found.update(_newest(connection, matches.where(rowid >= within.start, rowid < within.stop), limit))
        else:
            found.update(_ids_in_postgresql(connection, terms, in_range, limit, newest))
    return found


def _alternatives(connection: Connection, search: VerdictSearch) -> Iterator[Collection[str]]:
    """Yields sets of terms, of which a verdict must have one. A text with no word that is indexed matches nothing."""
    words = wanted_words(search.text)
    if words and connection.dialect.name == "postgresql":
        words = words if connection.scalar(select(func.numnode(_all_of(words)))) else set()
    if words or not search.text:
        yield words
    for name, each in product(ID_FIELDS, search.ids):
        # A term that matches nothing is the slowest to search for.
        if any_row(connection, verdicts.c[f"{name}_id"] == each):
            yield [value_term(name, each)]


def _ids_in_postgresql(
    connection: Connection, terms: list[str], in_range: Select[int], limit: int, newest: bool
) -> list[int]:
    """PostgreSQL's index gives matches in no order, and its planner scans the table even for a rare word. So this looks
    for common terms among the newest entries, for rare ones in the index, and for terms that were common only long ago
    one day at a time.
    """

    # From its tenth run a statement may be planned without its values, and then reads the whole table.
    connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")

    def matches(*more: str) -> Select[int]:
        wanted = entries.c.terms.bool_op("@@")(_all_of([*terms, *more]))
        return select(in_range.where(wanted).cte().prefix_with("MATERIALIZED").c.id)

    top = in_range.add_columns(entries.c.terms).order_by(entries.c.id.desc()).limit(_NEWEST_TRIED_FIRST).subquery()
    on_top = select(top.c.id).where(top.c.terms.bool_op("@@")(_all_of(terms)))
    if len(ids := _newest(connection, on_top, limit)) == limit:
        return ids
    if not newest:
        return list(connection.scalars(matches().limit(limit)))
    if len(ids := list(connection.scalars(matches().limit(_FEW_MATCHES)))) < _FEW_MATCHES:
        return sorted(ids, reverse=True)[:limit]
    ids, unread = [], in_range
    while len(ids) < limit and (next_entry := _newest(connection, unread, 1)):
        moment = time_of(next_entry[0])
        ids += _newest(connection, matches(day_term(moment)), limit - len(ids))
        unread = in_range.where(entries.c.id < first_id_at(moment // DAY * DAY))
    return ids


def _all_of(terms: Collection[str]) -> ColumnElement[str]:
    return func.plainto_tsquery("english", " ".join(terms))


def _newest(connection: Connection, query: Select[int], limit: int) -> list[int]:
    return list(connection.scalars(query.order_by(query.selected_columns[0].desc()).limit(limit)))
