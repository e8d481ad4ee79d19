"""An index of finished verdicts, by which the console finds any page of them without reading the rest.

The words of the reasoning and the values that people filter by are all terms in the database's own full-text index.
So are the words of the request and the answer, for as long as the transcript is stored.
An entry's id begins with its trace's time, so a span of time is a range of ids, and id order is time order.
"""

import hashlib
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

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
    literal_column,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

from judgecore.draw import draw
from judgecore.store.ingest import samples
from judgecore.store.sql import RowId, among, metadata, upsert
from judgecore.store.verdicts.search_index.search_words import exchange_words, indexed_words
from judgecore.tally import OVERALL, cascade_judgment, series_of
from judgecore.times import DAY
from judgecore.verdict import Verdict

# The columns that hold `Verdict.identity`, here and in the table of verdicts.
IDENTITY = ("trace_id", "rubric", "rubric_version")
ID_FIELDS = ("conversation", "user")
_IDS_A_MILLISECOND = 1 << 20
_LAST_MILLISECOND = (1 << 63) // _IDS_A_MILLISECOND - 1
# On SQLite, the words of the request and the answer follow this mark. On PostgreSQL they are those with no position.
_EXCHANGE_MARK = "|"
_PAGES_MERGED_AT_ONCE = 500

# The full-text index over `terms`, `verdict_terms`, is made by the migration, differently on each database.
entries = Table(
    "verdict_search",
    metadata,
    Column("id", RowId, primary_key=True, autoincrement=False),
    Column("trace_id", Text, nullable=False, index=True),
    Column("rubric", Text, nullable=False),
    Column("rubric_version", Text, nullable=False),
    # For the labelling queue: the cheap tier's outcome, a place in its random order, and the draw to be offered.
    Column("first_passed", Boolean),
    Column("place", Double, nullable=False),
    Column("lot", Double, nullable=False),
    Column("terms", Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
    Index(None, "rubric", "rubric_version", "place", "id"),
)


@lru_cache(maxsize=4096)
def value_term(field: str, value: str) -> str:
    """One word, ending in digits so that no stemmer changes it, that stands for a field having a value."""
    return f"v{int.from_bytes(hashlib.blake2b(f'{field}={value}'.encode(), digest_size=8).digest())}"


def day_term(moment: float) -> str:
    return value_term("day", str(int(moment // DAY)))


def judged_under(rubric_version: str, judge_version: str) -> str:
    return f"{rubric_version}/{judge_version}"


def first_id_at(moment: float) -> int:
    return min(max(int(moment * 1000), 0), _LAST_MILLISECOND) * _IDS_A_MILLISECOND


def time_of(entry_id: int) -> float:
    return entry_id // _IDS_A_MILLISECOND / 1000


def add(connection: Connection, stored: Sequence[Verdict], known: Mapping[str, set[str]]) -> None:
    """Indexes verdicts that have just been stored. Pending ones are left until they are finished.

    `known` has the `exchange_words` of the subjects whose transcripts the caller has already read.
    """
    if not (waiting := [verdict for verdict in stored if verdict.status != "pending"]):
        return
    insert = upsert(connection, entries).values(terms=terms_value(connection)).on_conflict_do_nothing()
    unread = samples.get(connection, {verdict.subject_id for verdict in waiting} - known.keys())
    exchanges = {**known, **{key: exchange_words(sample.trace.transcript) for key, sample in unread.items()}}
    # An entry whose random id was already taken is tried again with another.
    while waiting:
        rows = [_row(verdict) | entry_texts(verdict, exchanges.get(verdict.subject_id, set())) for verdict in waiting]
        # FTS5 writes out a new segment each time that ids go backwards.
        rows.sort(key=lambda row: row["id"])
        added = {tuple(row) for row in connection.execute(insert.returning(*entries.c[IDENTITY]), rows)}
        waiting = [each for each in waiting if each.identity not in added]


def _row(verdict: Verdict) -> dict[str, Any]:
    return {
        "id": first_id_at(verdict.traced_at) + random.randrange(_IDS_A_MILLISECOND),
        "trace_id": verdict.subject_id,
        "rubric": verdict.rubric,
        "rubric_version": verdict.rubric_version,
        "first_passed": verdict.first.passed,
        "place": draw("place", *verdict.identity),
        "lot": draw("offer", *verdict.identity),
    }


def entry_texts(verdict: Verdict, exchange: set[str]) -> dict[str, str]:
    """Returns the parameters of `terms_value`."""
    lasting = set(_terms(verdict))
    return {"lasting": " ".join(lasting), "exchange": " ".join(exchange - lasting)}


def terms_value(connection: Connection) -> ColumnElement[Any]:
    lasting, exchange = bindparam("lasting", type_=Text), bindparam("exchange", type_=Text)
    if connection.dialect.name == "sqlite":
        return lasting + _EXCHANGE_MARK + exchange
    return _postgresql_terms(lasting, exchange)


def terms_from_sqlite(terms: ColumnElement[str]) -> ColumnElement[Any]:
    """Converts, on PostgreSQL, the text that SQLite keeps in `terms`."""
    mark = func.strpos(terms, _EXCHANGE_MARK)
    return _postgresql_terms(func.left(terms, mark - 1), func.substr(terms, mark + 1))


def _postgresql_terms(lasting: ColumnElement[str], exchange: ColumnElement[str]) -> ColumnElement[Any]:
    return func.to_tsvector("english", lasting).op("||")(func.strip(func.to_tsvector("english", exchange)))


def _terms(verdict: Verdict) -> Iterable[str]:
    final, judgments = verdict.final, [verdict.first, verdict.strong] if verdict.strong else [verdict.first]
    yield from indexed_words(" ".join(judgment.reasoning or judgment.error or "" for judgment in judgments))
    yield day_term(verdict.traced_at)
    yield value_term("rubric", verdict.rubric)
    yield value_term("label", final.label or verdict.status)
    if final.passed is not None:
        yield value_term("label", "pass" if final.passed else "fail")
    if cascade_judgment(verdict).score is None:
        yield value_term("unscored_under", judged_under(verdict.rubric_version, verdict.judge_version))
    yield value_term("tier", final.tier)
    for name, given in zip(ID_FIELDS, (verdict.conversation_id, verdict.user_id), strict=True):
        if given:
            yield value_term(name, given)
    yield from (value_term("segment", "=".join(series)) for series in series_of(verdict) if series != OVERALL)


def forget_exchanges(connection: Connection, subject_ids: Collection[str]) -> None:
    """Takes the words of the request and the answer out of the entries of transcripts that have expired."""
    terms = entries.c.terms
    if connection.dialect.name == "sqlite":
        lasting = func.substr(terms, 1, func.instr(terms, _EXCHANGE_MARK))
    else:
        lasting = func.ts_filter(terms, literal_column("'{d}'"))
    connection.execute(update(entries).where(among(connection, entries.c.trace_id, subject_ids)).values(terms=lasting))


def remove(connection: Connection, gone: Sequence[Verdict]) -> None:
    """Deletes the entries of verdicts that have just been deleted."""
    if gone:
        statement = delete(entries).where(*(entries.c[name] == bindparam(name) for name in IDENTITY))
        connection.execute(statement, [dict(zip(IDENTITY, verdict.identity, strict=True)) for verdict in gone])


def purge_step(connection: Connection, is_first: bool) -> bool:
    """Merges a part of SQLite's full-text index, which keeps the words of deleted rows until it is merged whole.

    Returns whether more is left. Merging it at once would hold up every writer for seconds.
    """
    changes = select(func.total_changes())
    before = connection.execute(changes).scalar_one()
    # To FTS5, a negative number starts a merge of all segments, and a positive one goes on with it.
    pages = -_PAGES_MERGED_AT_ONCE if is_first else _PAGES_MERGED_AT_ONCE
    connection.exec_driver_sql("INSERT INTO verdict_terms(verdict_terms, rank) VALUES ('merge', ?)", (pages,))
    return bool(connection.execute(changes).scalar_one() - before > 1)
