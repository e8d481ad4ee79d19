"""Reads what a pass rate is worked out from: its window's sums, the weeks that it borrows from, and people's labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.breakdown import Breakdown
from judgecore.store.calibration import labels
from judgecore.store.verdicts.sums import crossed_sums, rollups
from judgecore.store.verdicts.sums.rollups import Extent
from judgecore.tally import FAILED_TOOL, EvaluatorVersion, Tally, evaluator_version_of, series_of, tally
from judgecore.times import DAY, HOUR
from judgecore.verdict import Verdict
from judgestats.estimates import Interval
from worker.judging.corrections import corrections, expected_rate
from worker.reporting import rate_estimates
from worker.reporting.window import RateWindow

BORROWED_DAYS = 28


class LabelledVerdict(NamedTuple):
    """A scored verdict with a person's label. Its own `sums` are kept, since a chart needs them for each day."""

    verdict: Verdict
    sums: Tally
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
            rate_estimates.LabelComparison(weight, passed - expected_rate(sums, known))
            for _, sums, passed, weight in self.labelled
        ]


class RateBases:
    """The basis of each group of a `Breakdown`, for one evaluator version and window."""

    def __init__(
        self,
        connection: Connection,
        extent: Extent,
        by: str,
        window: RateWindow,
        segments: Mapping[str, str] | None = None,
    ) -> None:
        evaluator, end = extent.evaluator_version, window.until or extent.last_hour + HOUR
        start, breakdown = borrowed_since(end), Breakdown(by, segments or {})
        self.totals = crossed_sums.totals(connection, evaluator, breakdown, *window)
        self._longer = crossed_sums.totals(connection, evaluator, breakdown, start, end)
        self._overall = [rollups.overall(connection, evaluator, start, end)] if breakdown.names else []
        self._labelled: dict[str | None, list[LabelledVerdict]] = {}
        for each in labelled_verdicts(connection, evaluator, min(start, extent.first_hour), end):
            series = list(series_of(each.verdict))
            # A verdict may have several failed tools, and is then in the group of each.
            tools = [value for name, value in series if name == FAILED_TOOL]
            for group in tools if by == FAILED_TOOL else [breakdown.group_of(dict(series))]:
                self._labelled.setdefault(group, []).append(each)

    def of(self, group: str) -> RateBasis:
        longer = [self._longer.get(group, Tally()), *self._overall]
        return RateBasis(self.totals.get(group, Tally()), longer, self._labelled.get(group, []))


def borrowed_since(end: float) -> int:
    """Starts at a midnight, so that a chart's daily sums give the same rate as a report of that day."""
    return (ceil(end / DAY) - BORROWED_DAYS) * DAY


def labelled_verdicts(
    connection: Connection, evaluator: EvaluatorVersion, since: float, until: float
) -> Iterator[LabelledVerdict]:
    for verdict, passed, offer_probability in labels.with_verdicts(connection, *evaluator[:2], since, until):
        if evaluator_version_of(verdict) == evaluator and (sums := tally(verdict)).scored:
            yield LabelledVerdict(verdict, sums, passed, 1 / (verdict.sampling_probability * offer_probability))
