"""Reads what a pass rate is worked out from: its window's sums, the weeks that it borrows from, and people's labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.store.calibration import labels
from judgecore.store.verdicts import rollups
from judgecore.store.verdicts.rollups import Extent
from judgecore.tally import OVERALL, EvaluatorVersion, Series, Tally, evaluator_version_of, series_of
from judgecore.times import DAY, HOUR
from judgecore.verdict import Verdict
from judgestats.estimates import Interval
from worker.judging.corrections import corrections, expected_pass
from worker.reporting import rate_estimates
from worker.reporting.window import RateWindow

BORROWED_DAYS = 28


class LabelledVerdict(NamedTuple):
    verdict: Verdict
    passed: bool
    weight: float


@dataclass(frozen=True)
class RateBasis:
    """`longer` has the series' sums over the last 28 days, and for a segment then those of all the traffic."""

    sums: Tally
    longer: Sequence[Tally]
    labelled: Sequence[LabelledVerdict]

    @cached_property
    def before_labels(self) -> Interval | None:
        return rate_estimates.pass_rate(self.sums, *self.longer)

    @cached_property
    def pass_rate(self) -> Interval | None:
        return rate_estimates.with_labels(self.label_comparisons, self.before_labels)

    @cached_property
    def label_comparisons(self) -> list[rate_estimates.LabelComparison]:
        known = corrections(*self.longer)
        return [
            rate_estimates.LabelComparison(weight, passed - expected)
            for verdict, passed, weight in self.labelled
            if (expected := expected_pass(verdict, known)) is not None
        ]


class RateBases:
    """The basis of each value of one dimension, for one evaluator version and window."""

    def __init__(self, connection: Connection, extent: Extent, dimension: str, window: RateWindow) -> None:
        evaluator, end = extent.evaluator_version, window.until or extent.last_hour + HOUR
        start = borrowed_since(end)
        self._dimension = dimension
        self.totals = rollups.totals(connection, evaluator, dimension, *window)
        self._longer = rollups.totals(connection, evaluator, dimension, start, end)
        self._overall = [] if dimension == OVERALL[0] else [rollups.overall(connection, evaluator, start, end)]
        self._labelled: dict[Series, list[LabelledVerdict]] = {}
        for each in labelled_verdicts(connection, evaluator, min(start, extent.first_hour), end):
            for series in series_of(each.verdict):
                self._labelled.setdefault(series, []).append(each)

    def of(self, value: str) -> RateBasis:
        longer = [self._longer.get(value, Tally()), *self._overall]
        return RateBasis(self.totals.get(value, Tally()), longer, self._labelled.get((self._dimension, value), []))


def borrowed_since(end: float) -> int:
    """Starts at a midnight, so that a chart's daily sums give the same rate as a report of that day."""
    return (ceil(end / DAY) - BORROWED_DAYS) * DAY


def labelled_verdicts(
    connection: Connection, evaluator: EvaluatorVersion, since: float, until: float
) -> Iterator[LabelledVerdict]:
    for verdict, passed, offer_probability in labels.with_verdicts(connection, *evaluator[:2], since, until):
        if evaluator_version_of(verdict) == evaluator:
            yield LabelledVerdict(verdict, passed, 1 / (verdict.sampling_probability * offer_probability))
