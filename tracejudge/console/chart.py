"""Lays out a daily rate and its interval. Positions are percentages, so a chart fits any width with no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

DAY = 86400
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25)
_MOST_STEPS = 5


class Point(NamedTuple):
    """`day` is its start, in seconds since the epoch."""

    day: float
    rate: float
    low: float
    high: float
    judged: int


@dataclass(frozen=True)
class Chart:
    points: Sequence[Point]
    first_day: float
    days: int

    @property
    def levels(self) -> list[float]:
        """Round rates, lowest first, between which every interval lies."""
        low = min((point.low for point in self.points), default=0)
        high = max((point.high for point in self.points), default=1)
        for step in _STEPS:
            # Rounded, since 0.7 / 0.1 falls just short of 7.
            top = max(math.ceil(round(high / step, 9)), 1)
            bottom = min(math.floor(round(low / step, 9)), top - 1)
            if top - bottom <= _MOST_STEPS:
                break
        return [number * step for number in range(bottom, top + 1)]

    @property
    def dates(self) -> list[float]:
        """The days that are named on the axis: the last, and each week before it."""
        return [self.first_day + number * DAY for number in range(self.days - 1, -1, -7)]

    @property
    def runs(self) -> list[list[Point]]:
        """Unbroken stretches of days, so that no line is drawn across a day without verdicts."""
        numbered = groupby(enumerate(self.points), key=lambda pair: pair[1].day - pair[0] * DAY)
        return [[point for _, point in run] for _, run in numbered]

    def x(self, moment: float) -> float:
        return round(min(max((moment - self.first_day) / (self.days * DAY), 0), 1) * 100, 2)

    def middle(self, day: float) -> float:
        return self.x(day + DAY / 2)

    def y(self, rate: float) -> float:
        bottom, *_, top = self.levels
        return round((top - rate) / (top - bottom) * 100, 2)

    def line(self, run: Sequence[Point]) -> str:
        return " ".join(f"{self.middle(point.day)},{self.y(point.rate)}" for point in run)

    def band(self, run: Sequence[Point]) -> str:
        """A day that stands alone is given some width."""
        reach = (0.3 * DAY, 0.7 * DAY) if len(run) == 1 else (DAY / 2,)
        places = [(self.x(point.day + offset), point) for point in run for offset in reach]
        upper = [f"{x},{self.y(point.high)}" for x, point in places]
        lower = [f"{x},{self.y(point.low)}" for x, point in reversed(places)]
        return " ".join(upper + lower)
