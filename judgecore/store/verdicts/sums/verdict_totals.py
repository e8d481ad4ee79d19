"""Running totals of finished verdicts. Unlike the hourly sums they never go down, so they serve as counters."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Table, Text, select

from judgecore.store.sql import increase, metadata
from judgecore.verdict import Verdict

RESULTS = ("pass", "fail", "unscored")


class VerdictCategory(NamedTuple):
    """`escalation` is empty if there was none, and `cause` unless the result is `unscored`."""

    rubric: str
    result: str
    escalation: str
    cause: str


verdict_totals = Table(
    "verdict_totals",
    metadata,
    *(Column(name, Text, primary_key=True) for name in VerdictCategory._fields),
    Column("total", BigInteger, nullable=False),
)


def add(connection: Connection, stored: Iterable[Verdict]) -> None:
    counts = Counter(_kind(verdict) for verdict in stored if verdict.status != "pending")
    increase(connection, verdict_totals, {kind: [count] for kind, count in counts.items()})


def read(connection: Connection) -> dict[VerdictCategory, int]:
    return {VerdictCategory._make(row[:-1]): row.total for row in connection.execute(select(verdict_totals))}


def _kind(verdict: Verdict) -> VerdictCategory:
    final = verdict.final
    result = "unscored" if final.score is None else "pass" if final.passed else "fail"
    return VerdictCategory(verdict.rubric, result, str(verdict.escalation or ""), final.error_code or "")
