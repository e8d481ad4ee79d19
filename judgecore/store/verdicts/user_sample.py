"""Reads a bounded sample of a period's verdicts, which shows whether a few users make much of the traffic."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, Text, bindparam, func, select, type_coerce

from judgecore.store.verdicts.sums.bursts import in_burst
from judgecore.store.verdicts.verdicts import Filter, verdicts
from judgecore.tally import EvaluatorVersion

_PARTS = 8
_VERDICTS_A_PART = 250


class UserVerdict(NamedTuple):
    """`part` is the number of the part of the period that the verdict is in, and `passed` is the cheap tier's."""

    part: int
    segments: Mapping[str, str]
    user_id: str | None
    passed: bool


def spread_over(
    connection: Connection, evaluator: EvaluatorVersion, segments: Mapping[str, str], since: float, until: float
) -> list[UserVerdict]:
    """Returns the first scored verdicts of each of several equal parts of the period. Bursts are left out."""
    rubric, version, _ = evaluator
    at, wanted = verdicts.c.traced_at, [verdicts.c.rubric == rubric, verdicts.c.rubric_version == version]
    first, last = (
        connection.scalar(select(end(at)).where(*wanted, at >= since, at < until)) for end in (func.min, func.max)
    )
    if first is None or last is None:
        return []
    query = select(type_coerce(verdicts.c.segments, Text), verdicts.c.user_id, verdicts.c.first_passed).where(
        *Filter(rubric=rubric, rubric_version=version, segments=dict(segments)).conditions_at_any_status(),
        at >= bindparam("start"),
        at < bindparam("end"),
        verdicts.c.first_passed.is_not(None),
        ~in_burst(verdicts.c.trace_id, rubric),
    )
    query, step, parsed = query.order_by(at).limit(_VERDICTS_A_PART), (last + 1 - first) / _PARTS, cache(orjson.loads)
    return [
        UserVerdict(part, parsed(text), user_id, passed)
        for part in range(_PARTS)
        for text, user_id, passed in connection.execute(
            query, {"start": first + part * step, "end": first + (part + 1) * step}
        ).all()
    ]
