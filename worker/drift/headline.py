"""Restates what the drift tests found in the cheap tier's verdicts as the pass rates that `report` gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import hypot

from sqlalchemy import Connection

from judgecore.alert import Culprit, HeadlineChange, RateChange
from judgecore.tally import EvaluatorVersion, series_named
from judgestats.estimates import Interval
from worker.reporting.rates import RateEstimate, rates_in_window
from worker.reporting.window import RateWindow

# The overall rates of some windows, which the caller has read already.
KnownRates = Mapping[RateWindow, Sequence[RateEstimate]]


class ReportedRates:
    """Looks up one rubric's rates, and reads each window and dimension from the database only once."""

    def __init__(self, connection: Connection, cheap_tier: EvaluatorVersion, known: KnownRates | None = None) -> None:
        @cache
        def read(window: RateWindow, dimension: str) -> dict[str, RateEstimate]:
            found = known.get(window) if known and not dimension else None
            found = found or rates_in_window(connection, *window, by=dimension or None, rubric=cheap_tier.rubric)
            return {each.segment or "": each for each in found if each.evaluator_version.cheap_tier == cheap_tier}

        self._read = read

    def estimate(self, window: RateWindow, segment: str | None) -> RateEstimate | None:
        dimension, value = series_named(segment)
        return self._read(window, dimension).get(value)

    def pass_rate(self, window: RateWindow, segment: str | None) -> Interval | None:
        estimate = self.estimate(window, segment)
        return estimate.pass_rate if estimate else None

    def restate(self, change: RateChange) -> RateChange:
        """Adds the pass rates of the change's two windows, and gives its culprits theirs."""
        if change.window is None:
            return change
        windows = RateWindow(*change.baseline), RateWindow(*change.window)
        before, after = (self.pass_rate(window, change.segment) for window in windows)
        if before is None or after is None:
            return change

        def restated(culprit: Culprit) -> Culprit:
            if culprit.measure != "pass_rate":
                return culprit
            previous, current = (self.pass_rate(window, culprit.name) for window in windows)
            # A segment that is new has no earlier rate, and is compared with the traffic as it was.
            return replace(culprit, previous=(previous or before).value, current=(current or after).value)

        margin = hypot(before.high - before.low, after.high - after.low) / 2
        headline = HeadlineChange(before.value, after.value, margin)
        return replace(change, headline=headline, culprits=tuple(map(restated, change.culprits)))
