"""Loads the last nine weeks of the cheap tier's weighted sums for one rubric, as arrays for the drift tests."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.verdicts import unjudged
from judgecore.store.verdicts.sums import bursts, rollups
from judgecore.tally import OVERALL, EvaluatorVersion, Series
from judgecore.times import DAY, HOUR
from judgestats.drift import AGE, DAYS, LONG_DAYS, WEIGHT
from judgestats.estimates import Floats, Mask

# The `Tally` fields in the order of `judgestats.drift.FIELDS`, then two for the traces with a failed tool call.
COLUMNS = (
    *("first_w", "first_ww", "first_pass_w", "first_pass_ww", "pair_ww", "pair_pass_ww", "pair_both_ww"),
    *("tool_w", "tool_pass_w"),
)
TOOL_WEIGHT, TOOL_PASSED = len(COLUMNS) - 2, len(COLUMNS) - 1
_COVERAGE = "drift.coverage"
# A series loses a day if this many of its traces await a verdict, and their weight is this share of the judged weight.
_MANY_WAITING = 3
_WAITING_SHARE = 0.02


@dataclass(frozen=True)
class History:
    """`days` has the axes `COLUMNS`, series (the overall one first) and day. `hours` loads one series by hour.

    Both count back from `until`. Days before `comparable_since` were sampled from a different population of traces.
    `waiting` counts each series' traces of the last two weeks that have no verdict yet. `earlier_days` continues the
    overall series back to `LONG_DAYS`.
    """

    evaluator_version: EvaluatorVersion
    until: int
    series: list[Series]
    days: Floats
    hours: Callable[[Series], Floats]
    comparable_since: float = 0
    waiting: Counter[Series] = field(default_factory=Counter)
    earlier_days: Floats = field(default_factory=lambda: np.zeros((len(COLUMNS), 0)))

    def days_within(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - (AGE + 1) * DAY >= since) & (self.until - AGE * DAY <= until)

    def days_touching(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - AGE * DAY > since) & (self.until - (AGE + 1) * DAY < until)

    def span_of(self, days: Mask) -> tuple[float, float]:
        return float(self.until - (AGE[days].max() + 1) * DAY), float(self.until - AGE[days].min() * DAY)


def load_history(
    connection: Connection, evaluator: EvaluatorVersion, until: int, overall_only: bool = False
) -> History:
    """Leaves bursts out. `until` is a whole hour. The connection must stay open while `hours` may be called."""
    since = until - DAYS * DAY
    backlog = list(unjudged.for_evaluator(unjudged.by_hour(connection, since, until, evaluator.rubric), evaluator))
    evaluators = rollups.sharing_cheap_tier(connection, evaluator)

    def hours(series: Series) -> Floats:
        rows = bursts.steps_without_bursts(
            connection, evaluators, [series[0]], since, until, HOUR, COLUMNS, value=series[1]
        )
        return _array(rows, {series: 0}, DAYS * 24)[:, 0]

    wanted = [OVERALL[0], *([] if overall_only else rollups.dimensions(connection))]
    rows = bursts.steps_without_bursts(connection, evaluators, wanted, since, until, DAY, COLUMNS)
    series = sorted({OVERALL, *((row[0], row[1]) for row in rows)})
    changed_at = (state.get(connection, _COVERAGE) or {}).get("since", 0)
    indexes = {name: index for index, name in enumerate(series)}
    days = _array(rows, indexes, DAYS)
    traces, weight = waiting = np.zeros((2, len(series), DAYS))
    for name, hour, more in backlog:
        if name in indexes:
            waiting[:, indexes[name], (until - 1 - hour) // DAY] += more
    # Verdicts are not missing at random during an outage: an empty answer still fails, since that needs no judge.
    incomplete = (traces >= _MANY_WAITING) & (weight > _WAITING_SHARE * days[WEIGHT])
    days *= ~(incomplete | incomplete[0])
    backlog_size = Counter({name: int(traces[index, :14].sum()) for name, index in indexes.items()})
    rows = bursts.steps_without_bursts(
        connection, evaluators, [OVERALL[0]], until - LONG_DAYS * DAY, since, DAY, COLUMNS
    )
    earlier = _array(rows, {OVERALL: 0}, LONG_DAYS - DAYS)[:, 0]
    comparable_since = changed_at * (changed_at < until)
    return History(evaluator.cheap_tier, until, series, days, hours, comparable_since, backlog_size, earlier)


def record_sampling_coverage(database: Database, settings: Settings, now: float) -> None:
    """Records when the set of traces that can be sampled last changed, since earlier days are not comparable.

    Weights correct for any other change of sampling rate, but not for a rate of zero or a change of `upstream`.
    """
    sampling = settings.sampling
    excluding = [rule for rule in sampling.rules if 0 in (rule.rate, rule.failed_tools)]
    excluded = [(rule.when, rule.rate == 0, rule.failed_tools == 0) for rule in excluding]
    described = repr((sampling.successes == 0, sampling.failed_tools == 0, excluded, sampling.upstream))
    digest = hashlib.blake2b(described.encode(), digest_size=8).hexdigest()
    with database.read() as connection:
        recorded = state.get(connection, _COVERAGE)
    if not recorded or recorded["digest"] != digest:
        with database.write() as connection:
            state.put(connection, _COVERAGE, {"digest": digest, "since": now if recorded else 0})


def _array(rows: Sequence[Sequence[Any]], indexes: Mapping[Series, int], steps: int) -> Floats:
    array = np.zeros((len(COLUMNS), len(indexes), steps))
    for dimension, value, step, *sums in rows:
        array[:, indexes[dimension, value], steps - 1 - step] = sums
    return array
