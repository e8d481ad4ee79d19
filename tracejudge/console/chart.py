"""Lays out a daily rate and its interval. Positions are percentages, so a chart fits any width with no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

from judgecore.times import DAY
from worker.reporting.rates import DailyRate

_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25)
_MOST_STEPS = 5
_FEWEST_DAYS = 14
_MOST_DATES = 5


class Point(NamedTuple):
    """`day` is the start of the day, in seconds since the epoch."""

    day: float
    rate: float
    low: float
    high: float
    judged: int
    waiting: int = 0


@dataclass(frozen=True)
class Chart:
    points: Sequence[Point]
    first_day: float
    days: int

    @classmethod
    def ending(cls, until: float, points: Sequence[Point]) -> Self:
        """Spans from the first of the sorted points to `until`, and at least two weeks, so one day is no trend."""
        last_day = until // DAY * DAY
        first_day = min([last_day - (_FEWEST_DAYS - 1) * DAY, *(point.day for point in points[:1])])
        return cls(points, first_day, int((last_day - first_day) // DAY) + 1)

    @classmethod
    def of_trend(cls, until: float, days: Sequence[DailyRate]) -> Self:
        points = [Point(day.start, *day.pass_rate, day.judged, day.waiting) for day in days if day.pass_rate]
        return cls.ending(until, points)

    @cached_property
    def ticks(self) -> list[float]:
        """Returns round rates for the vertical axis, lowest first, between which every interval lies."""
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
        """Returns the days to label on the horizontal axis: the last, and others whole weeks before it."""
        apart = 7 * math.ceil(self.days / 7 / _MOST_DATES)
        return [self.first_day + number * DAY for number in range(self.days - 1, -1, -apart)]

    @property
    def runs(self) -> list[list[Point]]:
        """Groups the points into consecutive days, so that no line is drawn across a day without verdicts."""
        numbered = groupby(enumerate(self.points), key=lambda pair: pair[1].day - pair[0] * DAY)
        return [[point for _, point in run] for _, run in numbered]

    def x(self, moment: float) -> float:
        return round(min(max((moment - self.first_day) / (self.days * DAY), 0), 1) * 100, 2)

    def middle(self, day: float) -> float:
        return self.x(day + DAY / 2)

    def y(self, rate: float) -> float:
        bottom, *_, top = self.ticks
        return round((top - rate) / (top - bottom) * 100, 2)

    def line(self, run: Sequence[Point]) -> str:
        return " ".join(f"{self.middle(point.day)},{self.y(point.rate)}" for point in run)

    def band(self, run: Sequence[Point]) -> str:
        """Outlines the confidence band. A single day is widened, so that its band is visible."""
        reach = (0.3 * DAY, 0.7 * DAY) if len(run) == 1 else (DAY / 2,)
        places = [(self.x(point.day + offset), point) for point in run for offset in reach]
        upper = [f"{x},{self.y(point.high)}" for x, point in places]
        lower = [f"{x},{self.y(point.low)}" for x, point in reversed(places)]
        return " ".join(upper + lower)
