"""One instrument's last nine weeks, as the drift tests take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from judgecore.store import rollups, state
from judgecore.tally import OVERALL, Instrument, Series
from judgecore.times import DAY, HOUR
from judgestats.drift import AGE, DAYS
from judgestats.estimates import Floats, Mask

# The order of judgestats.drift.FIELDS, and then the part with a failed tool.
COLUMNS = (
    *("first_w", "first_ww", "first_pass_w", "first_pass_ww", "pair_ww", "pair_pass_ww", "pair_both_ww"),
    *("tool_w", "tool_pass_w"),
)
TOOL_WEIGHT, TOOL_PASSED = len(COLUMNS) - 2, len(COLUMNS) - 1
COVERAGE = "drift.coverage"


@dataclass(frozen=True)
class History:
    """`days` is `COLUMNS` by series by day, the overall series first. `hours` gives one series by hour.

    Both count back from `until`. Days before `comparable_since` were sampled from other traffic.
    """

    instrument: Instrument
    until: int
    series: list[Series]
    days: Floats
    hours: Callable[[Series], Floats]
    comparable_since: float = 0

    def days_within(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - (AGE + 1) * DAY >= since) & (self.until - AGE * DAY <= until)

    def days_touching(self, since: float, until: float = np.inf) -> Mask:
        return (self.until - AGE * DAY > since) & (self.until - (AGE + 1) * DAY < until)

    def span_of(self, days: Mask) -> tuple[float, float]:
        return float(self.until - (AGE[days].max() + 1) * DAY), float(self.until - AGE[days].min() * DAY)


def load_history(connection: Connection, instrument: Instrument, until: int) -> History:
    """`until` is a whole hour. The connection must stay open for as long as `hours` may be called."""
    since = until - DAYS * DAY

    def hours(series: Series) -> Floats:
        rows = rollups.steps(connection, instrument, [series[0]], since, until, HOUR, COLUMNS, value=series[1])
        return _array(rows, [series], DAYS * 24)[:, 0]

    wanted = [OVERALL[0], *rollups.dimensions(connection)]
    rows = rollups.steps(connection, instrument, wanted, since, until, DAY, COLUMNS)
    series = sorted({OVERALL, *((row[0], row[1]) for row in rows)})
    changed_at = (state.get(connection, COVERAGE) or {}).get("since", 0)
    return History(instrument, until, series, _array(rows, series, DAYS), hours, changed_at * (changed_at < until))


def _array(rows: Sequence[Sequence[Any]], series: list[Series], steps: int) -> Floats:
    places = {name: place for place, name in enumerate(series)}
    array = np.zeros((len(COLUMNS), len(series), steps))
    for dimension, value, step, *sums in rows:
        array[:, places[dimension, value], steps - 1 - step] = sums
    return array
