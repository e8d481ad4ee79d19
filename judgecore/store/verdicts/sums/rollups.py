"""Hourly sums of verdicts, by the traces' own time. They hold no personal data, and outlive erasure and expiry."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import sub
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Table,
    Text,
    delete,
    func,
    literal_column,
    select,
)

from judgecore.store.sql import distinct_values, insert_rows, metadata
from judgecore.store.verdicts.sums import combinations
from judgecore.store.verdicts.sums.combinations import BY_DAY, BY_HOUR
from judgecore.tally import OVERALL, EvaluatorVersion, Tally, evaluator_version_of, series_of, tally
from judgecore.times import DAY, hour_of
from judgecore.verdict import Verdict

_KEY = ("dimension", *EvaluatorVersion._fields, "hour", "value")
_CONVERSATION_SECONDS = 2 * DAY

rollups = Table(
    "rollups",
    metadata,
    *(Column(name, BigInteger if name == "hour" else Text, primary_key=True) for name in _KEY),
    Column("judged_at", Double, nullable=False),
    *(Column(name, Double, nullable=False) for name in Tally._fields),
    sqlite_with_rowid=False,
)
# Running totals of one conversation in one hour, under a hash, from which the sums over pairs are kept up.
conversations = Table(
    "conversation_totals",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("judged_at", Double, nullable=False, index=True),
    Column("weight", Double, nullable=False),
    Column("passed", Double, nullable=False),
    sqlite_with_rowid=False,
)

_ADD = (
    f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET "
    "judged_at = CASE WHEN excluded.judged_at > rollups.judged_at THEN excluded.judged_at ELSE rollups.judged_at END, "
    + ", ".join(f"{name} = rollups.{name} + excluded.{name}" for name in Tally._fields)
)
_ADD_CONVERSATIONS = (
    "ON CONFLICT (key) DO UPDATE SET "
    "weight = conversation_totals.weight + excluded.weight, passed = conversation_totals.passed + excluded.passed "
    "RETURNING key, weight, passed"
)


class Extent(NamedTuple):
    """How many verdicts an evaluator version gave in a window, and in which hours."""

    evaluator_version: EvaluatorVersion
    verdicts: int
    first_hour: int
    last_hour: int

    @property
    def growth_step(self) -> int:
        """Rises by one whenever the number of verdicts grows by 2%, so a check can tell when to run again."""
        return int(50 * math.log(self.verdicts))


def change(
    connection: Connection,
    added: Sequence[Verdict] = (),
    replaced: Sequence[tuple[Verdict, Verdict]] = (),
    removed: Sequence[Verdict] = (),
) -> None:
    """Updates the sums. Rows are locked in one order, so transactions that call this once cannot deadlock."""
    parts: dict[tuple[Any, ...], list[Sequence[float]]] = defaultdict(list)
    judged_at: dict[tuple[Any, ...], float] = defaultdict(float)

    def count(verdict: Verdict, amounts: Sequence[float], at: float = 0) -> None:
        for key in keys_of(verdict):
            parts[key].append(amounts)
            judged_at[key] = max(judged_at[key], at)

    signed = [*((verdict, 1) for verdict in added), *((verdict, -1) for verdict in removed)]
    for (verdict, sign), pairs in zip(signed, _pairs(connection, signed), strict=True):
        amounts = tally(verdict)._replace(**pairs) if pairs else tally(verdict)
        if sign > 0:
            count(verdict, amounts, verdict.judged_at)
        else:
            count(verdict, _negated(amounts))
    for old, new in replaced:
        count(old, _negated(tally(old)))
        count(new, tally(new))
    combinations.add(connection, {row for verdict in added for row in combinations.of_verdict(verdict)})
    rows = [(*key, judged_at[key], *map(math.fsum, zip(*parts[key], strict=True))) for key in sorted(parts)]
    insert_rows(connection, rollups, rows, _ADD)


def keys_of(verdict: Verdict) -> Iterator[tuple[Any, ...]]:
    """Yields the key of each row of sums that the verdict counts in."""
    evaluator, hour = evaluator_version_of(verdict), hour_of(verdict.traced_at)
    for dimension, value in series_of(verdict):
        yield dimension, *evaluator, hour, value.replace("\0", "\ufffd")
    (of_hour, _), (of_day, _) = combinations.of_verdict(verdict)
    yield BY_HOUR, *evaluator, hour, of_hour
    yield BY_DAY, *evaluator, hour // DAY * DAY, of_day


def _negated(amounts: Tally) -> tuple[float, ...]:
    return tuple(map(sub, Tally(), amounts))


def _pairs(connection: Connection, signed: Sequence[tuple[Verdict, int]]) -> list[dict[str, float]]:
    """Each verdict's sums over the pairs that it forms with the rest of its conversation."""
    members: dict[int, list[tuple[int, float, float]]] = defaultdict(list)
    judged_at = 0.0
    for place, (verdict, sign) in enumerate(signed):
        if verdict.conversation_id and not verdict.conversation and verdict.first.score is not None:
            name = repr((*evaluator_version_of(verdict), hour_of(verdict.traced_at), verdict.conversation_id))
            key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
            weight = sign / verdict.sampling_probability
            members[key].append((place, weight, weight * bool(verdict.first.passed)))
            judged_at = max(judged_at, verdict.judged_at)
    pairs: list[dict[str, float]] = [{} for _ in signed]
    rows = [
        (key, judged_at, sum(member[1] for member in group), sum(member[2] for member in group))
        for key, group in sorted(members.items())
    ]
    for key, total, total_passed in insert_rows(connection, conversations, rows, _ADD_CONVERSATIONS):
        for place, weight, passed in reversed(members[key]):
            # A verdict pairs with those before it came, or with those left after it went.
            before, before_passed = total - weight, total_passed - passed
            others, others_passed = max(min(total, before), 0), max(min(total_passed, before_passed), 0)
            pairs[place] = pair_sums(abs(weight), abs(passed), others, others_passed)
            total, total_passed = before, before_passed
    return pairs


def tallies(verdicts: Iterable[Verdict]) -> Iterator[tuple[Verdict, Tally]]:
    """Yields each verdict's sums, including the pairs that it forms with earlier ones of its conversation and hour."""
    so_far: dict[tuple[Any, ...], tuple[float, float]] = {}
    for verdict in verdicts:
        own = tally(verdict)
        if verdict.conversation_id and not verdict.conversation:
            key = evaluator_version_of(verdict), hour_of(verdict.traced_at), verdict.conversation_id
            weight, passed = so_far.get(key, (0, 0))
            so_far[key] = weight + own.first_w, passed + own.first_pass_w
            own = own._replace(**pair_sums(own.first_w, own.first_pass_w, weight, passed))
        yield verdict, own


def pair_sums(weight: float, passed: float, others: float, others_passed: float) -> dict[str, float]:
    """Returns the sums over the pairs that a verdict forms with others, from the weight and passed weight of both."""
    return {
        "pair_ww": 2 * weight * others,
        "pair_pass_ww": passed * others + weight * others_passed,
        "pair_both_ww": 2 * passed * others_passed,
    }


def expire(connection: Connection, now: float) -> None:
    connection.execute(delete(conversations).where(conversations.c.judged_at < now - _CONVERSATION_SECONDS))


def extents(connection: Connection, since: float | None = None, until: float | None = None) -> dict[str, list[Extent]]:
    """Returns each rubric's evaluator versions. The first is the one that judged last, and so is in use."""
    columns = [rollups.c[name] for name in EvaluatorVersion._fields]
    verdicts = func.sum(rollups.c.verdicts)
    query = (
        select(verdicts, func.min(rollups.c.hour), func.max(rollups.c.hour), *columns)
        .where(rollups.c.dimension == OVERALL[0], rollups.c.verdicts > 0, *touched_hours(rollups.c.hour, since, until))
        .group_by(*columns)
        .order_by(rollups.c.rubric, func.max(rollups.c.judged_at).desc(), func.max(rollups.c.hour).desc())
    )
    found = defaultdict(list)
    for row in connection.execute(query):
        found[row.rubric].append(Extent(EvaluatorVersion._make(row[3:]), round(row[0]), row[1], row[2]))
    return dict(found)


def dimensions(connection: Connection) -> list[str]:
    return [name for name in distinct_values(connection, rollups.c.dimension) if name not in (BY_HOUR, BY_DAY)]


def sharing_cheap_tier(connection: Connection, evaluator: EvaluatorVersion) -> list[EvaluatorVersion]:
    """Returns the evaluator versions that have the same cheap tier as this one, itself included."""
    query = select(rollups.c.judge_version).distinct().where(*_of_rubric_version(evaluator, [OVERALL[0]]))
    found = {evaluator, *(evaluator._replace(judge_version=version) for version in connection.scalars(query))}
    return [each for each in found if each.cheap_tier == evaluator.cheap_tier]


def totals(
    connection: Connection, evaluator: EvaluatorVersion, dimension: str, since: float | None, until: float | None
) -> dict[str, Tally]:
    """Returns the sums for each value of the dimension."""
    wanted = (*of_evaluators([evaluator], [dimension]), *touched_hours(rollups.c.hour, since, until))
    query = select(rollups.c.value, *sums_of(Tally._fields)).where(*wanted)
    return {row[0]: Tally._make(row[1:]) for row in connection.execute(query.group_by(rollups.c.value))}


def overall(connection: Connection, evaluator: EvaluatorVersion, since: float | None, until: float | None) -> Tally:
    return totals(connection, evaluator, OVERALL[0], since, until).get(OVERALL[1], Tally())


def steps(
    connection: Connection,
    evaluators: Sequence[EvaluatorVersion],
    wanted: Collection[str],
    since: int,
    until: int,
    step: int,
    fields: Sequence[str] = Tally._fields,
    value: str | None = None,
    table: Table = rollups,
) -> Sequence[Sequence[Any]]:
    """Rows of dimension, value, number of the step after `since`, and then the sum of each field."""
    place = ((table.c.hour - since) // step).label("step")
    query = select(table.c.dimension, table.c.value, place, *sums_of(fields))
    query = query.where(*of_evaluators(evaluators, wanted, table), *touched_hours(table.c.hour, since, until))
    if value is not None:
        query = query.where(table.c.value == value)
    return connection.execute(query.group_by(table.c.dimension, table.c.value, place)).all()


def sums_of(fields: Sequence[str]) -> list[ColumnElement[float]]:
    """These are written as text, since SQLAlchemy takes longer to build fifty sums than the database to add them."""
    return [literal_column(f"sum({name})") for name in fields]


def of_evaluators(
    evaluators: Sequence[EvaluatorVersion], wanted: Collection[str], table: Table = rollups
) -> list[ColumnElement[bool]]:
    """All the evaluator versions must have the same rubric version."""
    judges = [each.judge_version for each in evaluators]
    return [*_of_rubric_version(evaluators[0], wanted, table), table.c.judge_version.in_(judges)]


def _of_rubric_version(
    evaluator: EvaluatorVersion, wanted: Collection[str], table: Table = rollups
) -> list[ColumnElement[bool]]:
    rubric, version, _ = evaluator
    return [table.c.dimension.in_(wanted), table.c.rubric == rubric, table.c.rubric_version == version]


def touched_hours(hour: ColumnElement[int], since: float | None, until: float | None) -> list[ColumnElement[bool]]:
    return [
        *([] if since is None else [hour >= hour_of(since)]),
        *([] if until is None else [hour < math.ceil(until)]),
    ]
