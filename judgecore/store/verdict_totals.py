"""Running totals of finished verdicts. Unlike the figures, they never go down, so a rate can be taken of them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from judgecore.store.sql import metadata, upsert
from judgecore.verdict import Verdict

RESULTS = ("pass", "fail", "unscored")


class Kind(NamedTuple):
    """`escalation` is empty if there was none, and `cause` unless the result is `unscored`."""

    rubric: str
    result: str
    escalation: str
    cause: str


verdict_totals = Table(
    "verdict_totals",
    metadata,
    *(Column(name, Text, primary_key=True) for name in Kind._fields),
    Column("total", BigInteger, nullable=False),
)


def add(connection: Connection, stored: Iterable[Verdict]) -> None:
    if counts := Counter(_kind(verdict) for verdict in stored if verdict.status != "pending"):
        insert = upsert(connection, verdict_totals)
        added = {"total": verdict_totals.c.total + insert.excluded.total}
        # In order, so that two workers lock shared rows in the same order.
        rows = [kind._asdict() | {"total": count} for kind, count in sorted(counts.items())]
        connection.execute(insert.on_conflict_do_update(index_elements=Kind._fields, set_=added), rows)


def read(connection: Connection) -> dict[Kind, int]:
    return {Kind._make(row[:-1]): row.total for row in connection.execute(select(verdict_totals))}


def _kind(verdict: Verdict) -> Kind:
    final = verdict.final
    result = "unscored" if final.score is None else "pass" if final.passed else "fail"
    return Kind(verdict.rubric, result, str(verdict.escalation or ""), final.error_code or "")
