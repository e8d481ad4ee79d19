"""An index of finished verdicts, by which the console finds any page of them without reading the rest.

The words of the reasoning and the values that people filter by are all terms in the database's own full-text index.
An entry's id begins with its trace's time, so a span of time is a range of ids, and id order is time order.
"""

import hashlib
import random
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Double, Index, Table, Text, bindparam, delete, func
from sqlalchemy.dialects.postgresql import TSVECTOR

from judgecore.draw import draw
from judgecore.store.sql import RowId, metadata, upsert
from judgecore.times import DAY
from judgecore.verdict import Verdict

# The columns that hold `Verdict.identity`, here and in the table of verdicts.
IDENTITY = ("trace_id", "rubric", "rubric_version")
ID_FIELDS = ("conversation", "user")
_IDS_A_MILLISECOND = 1 << 20
_LAST_MILLISECOND = (1 << 63) // _IDS_A_MILLISECOND - 1
_LONGEST_WORD = 64
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{_LONGEST_WORD}}}|[{_UNSPACED}]")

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


def words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


@lru_cache(maxsize=4096)
def value_term(field: str, value: str) -> str:
    """One word, ending in digits so that no stemmer changes it, that stands for a field having a value."""
    return f"v{int.from_bytes(hashlib.blake2b(f'{field}={value}'.encode(), digest_size=8).digest())}"


def day_term(moment: float) -> str:
    return value_term("day", str(int(moment // DAY)))


def first_id_at(moment: float) -> int:
    return min(max(int(moment * 1000), 0), _LAST_MILLISECOND) * _IDS_A_MILLISECOND


def time_of(entry_id: int) -> float:
    return entry_id // _IDS_A_MILLISECOND / 1000


def add(connection: Connection, stored: Sequence[Verdict]) -> None:
    """Indexes verdicts that have just been stored. Pending ones are left until they are finished."""
    text = bindparam("text", type_=Text)
    terms = func.to_tsvector("english", text) if connection.dialect.name == "postgresql" else text
    insert = upsert(connection, entries).values(terms=terms).on_conflict_do_nothing()
    waiting = [verdict for verdict in stored if verdict.status != "pending"]
    # An entry whose random id was already taken is tried again with another.
    while waiting:
        # FTS5 writes out a new segment each time that ids go backwards.
        rows = sorted(map(_row, waiting), key=lambda row: row["id"])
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
        "text": " ".join(_terms(verdict)),
    }


def _terms(verdict: Verdict) -> Iterable[str]:
    judgments = [verdict.first, verdict.strong] if verdict.strong else [verdict.first]
    yield from words(" ".join(judgment.reasoning or judgment.error or "" for judgment in judgments))
    yield day_term(verdict.traced_at)
    yield value_term("rubric", verdict.rubric)
    yield value_term("label", verdict.final.label or verdict.status)
    yield value_term("tier", verdict.final.tier)
    for name, given in zip(ID_FIELDS, (verdict.conversation_id, verdict.user_id), strict=True):
        if given:
            yield value_term(name, given)
    for name, value in {**verdict.segments, "stratum": verdict.stratum}.items():
        yield value_term("segment", f"{name}={value}")


def remove(connection: Connection, gone: Sequence[Verdict]) -> None:
    """Deletes the entries of verdicts that have just been deleted."""
    if gone:
        statement = delete(entries).where(*(entries.c[name] == bindparam(name) for name in IDENTITY))
        connection.execute(statement, [dict(zip(IDENTITY, verdict.identity, strict=True)) for verdict in gone])


def purge(connection: Connection) -> None:
    """Merges SQLite's full-text index, which keeps the words of deleted rows until then."""
    connection.exec_driver_sql("INSERT INTO verdict_terms(verdict_terms) VALUES ('optimize')")
