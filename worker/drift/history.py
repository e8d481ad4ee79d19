"""One first tier's last nine weeks, as the drift tests take them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy import Connection

from judgecore.store import state
from judgecore.store.verdicts import rollups, unjudged
from judgecore.tally import OVERALL, EvaluatorVersion, Series
from judgecore.times import DAY, HOUR
from judgestats.drift import AGE, DAYS, WEIGHT
from judgestats.estimates import Floats, Mask

# The order of judgestats.drift.FIELDS, and then the part with a failed tool.
COLUMNS = (
    *("first_w", "first_ww", "first_pass_w", "first_pass_ww", "pair_ww", "pair_pass_ww", "pair_both_ww"),
    *("tool_w", "tool_pass_w"),
)
TOOL_WEIGHT, TOOL_PASSED = len(COLUMNS) - 2, len(COLUMNS) - 1
COVERAGE = "drift.coverage"
# A day is left out of a series once this many of its traces wait, and they stand for this share of what was judged.
_MANY_WAITING = 3
_WAITING_SHARE = 0.02


@dataclass(frozen=True)
class History:
    """`days` is `COLUMNS` by series by day, the overall series first. `hours` gives one series by hour.

    Both count back from `until`. Days before `comparable_since` were sampled from other traffic. `waiting` counts
    each series' traces of the last two weeks that have no verdict yet.
    """

    instrument: EvaluatorVersion
    until: int
    series: list[Series]
    days: Floats
    hours: Callable[[Series], Floats]
    comparable_since: float = 0
    waiting: Counter[Series] = field(default_factory=Counter)

    def days_within(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - (AGE + 1) * DAY >= since) & (self.until - AGE * DAY <= until)

    def days_touching(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - AGE * DAY > since) & (self.until - (AGE + 1) * DAY < until)

    def span_of(self, days: Mask) -> tuple[float, float]:
        return float(self.until - (AGE[days].max() + 1) * DAY), float(self.until - AGE[days].min() * DAY)


def load_history(connection: Connection, instrument: EvaluatorVersion, until: int) -> History:
    """`until` is a whole hour. The connection must stay open for as long as `hours` may be called."""
    since = until - DAYS * DAY
    backlog = list(unjudged.for_instrument(unjudged.by_hour(connection, since, until, instrument.rubric), instrument))
    instruments = rollups.sharing_first_tier(connection, instrument)

    def hours(series: Series) -> Floats:
        rows = rollups.steps(connection, instruments, [series[0]], since, until, HOUR, COLUMNS, value=series[1])
        return _array(rows, [series], DAYS * 24)[:, 0]

    wanted = [OVERALL[0], *rollups.dimensions(connection)]
    rows = rollups.steps(connection, instruments, wanted, since, until, DAY, COLUMNS)
    series = sorted({OVERALL, *((row[0], row[1]) for row in rows)})
    changed_at = (state.get(connection, COVERAGE) or {}).get("since", 0)
    days = _array(rows, series, DAYS)
    places = {name: place for place, name in enumerate(series)}
    traces, weight = waiting = np.zeros((2, len(series), DAYS))
    for name, hour, more in backlog:
        if name in places:
            waiting[:, places[name], (until - 1 - hour) // DAY] += more
    # Which traces get judged during an outage depends on their outcome: an empty answer fails with no judge asked.
    incomplete = (traces >= _MANY_WAITING) & (weight > _WAITING_SHARE * days[WEIGHT])
    days *= ~(incomplete | incomplete[0])
    lately = Counter({name: int(traces[place, :14].sum()) for name, place in places.items()})
    return History(instrument.first_tier, until, series, days, hours, changed_at * (changed_at < until), lately)


def _array(rows: Sequence[Sequence[Any]], series: list[Series], steps: int) -> Floats:
    places = {name: place for place, name in enumerate(series)}
    array = np.zeros((len(COLUMNS), len(series), steps))
    for dimension, value, step, *sums in rows:
        array[:, places[dimension, value], steps - 1 - step] = sums
    return array
