"""Gathers the comparison of a week with the one before, for every rubric and segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from judgecore.store.database import Database
from judgecore.times import WEEK
from rubrics.config import Config
from tracejudge.queries.rates.bursts import Burst, bursts_in
from worker.drift.week_over_week import WeekOverWeek, compare_weeks
from worker.reporting.rates import rubrics_in_use
from worker.reporting.window import RateWindow


@dataclass(frozen=True)
class DriftReview:
    """`bursts` are those of the two weeks, which count in the pass rates but not in the tests."""

    readings: list[WeekOverWeek]
    bursts: list[Burst]

    def records(self) -> Iterator[dict[str, Any]]:
        """Yields a record for every reading. A rubric's bursts are in its overall one."""
        for reading in self.readings:
            its = [] if reading.segment else [each.record() for each in self.bursts if each.rubric == reading.rubric]
            yield reading.record() | {"bursts": its}


def gather_drift(database: Database, config: Config, at: float) -> DriftReview:
    with database.read() as connection:
        readings = list(compare_weeks(connection, config.settings.drift, rubrics_in_use(connection, config), at))
        return DriftReview(readings, bursts_in(connection, RateWindow.last(2 * WEEK, max(at, 0))))
