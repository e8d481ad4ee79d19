"""Estimates how much of the traffic each failure mode takes, and tests how that differs between windows and segments.

Shares include bursts, as the pass rate does. Every test leaves them out.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import hypot
from typing import NamedTuple, Self

from sqlalchemy import Connection

from judgecore.failure_mode import OTHER_MODE
from judgecore.store.failures import sums
from judgecore.store.failures.sums import FailureScope, ModeSums, TrafficSums
from judgecore.tally import OVERALL, Series
from judgestats.counts import WeightedCount, critical_z, z_of_change
from judgestats.estimates import Interval, Sums, weighted_mean, wilson
from worker.reporting.rates import RateEstimate
from worker.reporting.window import RateWindow

# Unsorted failures are not a random part of all, so a window is tested only if this share of its failures is sorted.
_ENOUGH_SORTED = 0.8
# A mode concentrates in a segment that has this share of its failures, at this many times the rate elsewhere.
_CONCENTRATED_SHARE = 0.2
_CONCENTRATED_RATIO = 2
# A segment with more of the traffic than this does not narrow the search for a cause.
_LARGEST_PLACE = 0.7
_MOST_CONCENTRATIONS = 3
# A change of this many standard errors proves nothing, but is large enough to explain away another one.
NOTABLE_Z = 2


@dataclass(frozen=True)
class ModeCounts:
    """The failures of one window. `sorted_share` is the part of them that `by_mode` speaks for.

    The rest are waiting to be sorted, or are no longer stored. `steady` is the traffic without its bursts.
    """

    by_mode: dict[int, ModeSums]
    sorted_share: float
    steady: TrafficSums

    @classmethod
    def read(cls, connection: Connection, scope: FailureScope) -> Self:
        by_mode, covered = sums.by_mode(connection, scope)
        failed = sums.traffic(connection, scope, without_bursts=False).failed
        # Every verdict weighs at least 1, so a smaller difference than this is only rounding error.
        sorted_share = 1.0 if failed - covered < 0.5 else covered / failed
        return cls(by_mode, sorted_share if by_mode else 0.0, sums.traffic(connection, scope, without_bursts=True))

    @cached_property
    def total(self) -> ModeSums:
        return ModeSums._make(map(sum, zip(ModeSums(), *self.by_mode.values(), strict=True)))

    @property
    def is_testable(self) -> bool:
        is_sorted = self.sorted_share >= _ENOUGH_SORTED and self.total.steady_weight > 0
        return self.steady.weight > 0 and (is_sorted or self.steady.failed < 0.5)

    def share_of_traffic(self, mode_id: int, failure_rate: Interval) -> Interval:
        """Gives the mode its part of the failure rate. The upper end allows for its part of the unsorted failures."""
        own, total = self.by_mode.get(mode_id, ModeSums()), self.total
        if not total.weight:
            return Interval(0, 0, failure_rate.high)
        part = weighted_mean(Sums(total.weight, total.weight2, own.weight, own.weight2, own.weight2))
        value, low, high = _product(part, failure_rate)
        return Interval(value * self.sorted_share, low * self.sorted_share, high)

    def unsorted_share_of_traffic(self, failure_rate: Interval) -> Interval:
        if not self.sorted_share:
            return failure_rate
        size = self.total.weight**2 / self.total.weight2 / self.sorted_share
        return _product(wilson(1 - self.sorted_share, size), failure_rate)

    def share_of_failures(self, mode_id: int) -> float:
        """Leaves out bursts."""
        own = self.by_mode.get(mode_id, ModeSums()).steady_weight
        return own and own / self.total.steady_weight

    def count(self, mode_ids: Collection[int]) -> WeightedCount:
        """Counts the failures of these modes together, in a window that `is_testable`."""
        own, total = [self.by_mode[each] for each in mode_ids if each in self.by_mode], self.total
        weight, weight2 = sum(each.steady_weight for each in own), sum(each.steady_weight2 for each in own)
        if not total.steady_weight:
            return WeightedCount(0, self.steady.weight, self.steady.weight2 / self.steady.weight)
        # One failure of the usual weight is added, so that a mode with few failures or none has a sensible unit.
        usual = total.steady_weight2 / total.steady_weight
        scale = max(self.steady.failed, 1) / total.steady_weight
        return WeightedCount(weight * scale, self.steady.weight, scale * (weight2 + usual**2) / (weight + usual))


def scope_of(rate: RateEstimate, window: RateWindow) -> FailureScope:
    """Returns the traffic that a pass rate is for. Both ends of the window must be set."""
    return FailureScope([rate.evaluator_version], window.since or 0, window.until or 0, rate.segments)


def failure_rate_of(rate: RateEstimate) -> Interval | None:
    return rate.pass_rate and Interval(1 - rate.pass_rate.value, 1 - rate.pass_rate.high, 1 - rate.pass_rate.low)


def _product(part: Interval, whole: Interval) -> Interval:
    """Multiplies two shares whose errors are independent."""
    value = part.value * whole.value
    below = hypot((part.value - part.low) * whole.value, (whole.value - whole.low) * part.low)
    above = hypot((part.high - part.value) * whole.value, (whole.high - whole.value) * part.high)
    return Interval(value, max(value - below, part.low * whole.low), min(value + above, whole.high))


def z_of_novelty(mode_id: int, before: ModeCounts, after: ModeCounts) -> float:
    """Naming a mode moves failures to it from "other" and from similar modes, so only a rise of them all counts."""
    shrunk = [each for each in before.by_mode if z_of_change(before.count([each]), after.count([each])) < -NOTABLE_Z]
    related = {mode_id, OTHER_MODE, *shrunk}
    return z_of_change(before.count(related), after.count(related))


class Concentration(NamedTuple):
    """A segment or a failed tool, such as `feature=search`, with its share of a mode's failures and of the traffic."""

    segment: str
    share_of_mode: float
    share_of_traffic: float


def concentrations(connection: Connection, scope: FailureScope, counts: ModeCounts) -> dict[int, list[Concentration]]:
    """Finds where each mode is more frequent than elsewhere. The chance of naming any place wrongly is 5%."""
    if not counts.is_testable:
        return {}
    by_mode = sums.by_series(connection, scope)
    traffic = sums.steady_traffic_by_series(connection, scope, {name for its in by_mode.values() for name, _ in its})
    whole = counts.steady.weight
    parts = {series: each.weight for series, each in traffic.items() if 0 < each.weight <= _LARGEST_PLACE * whole}
    threshold = critical_z(0.05 / max(len(parts) * len(by_mode), 1))

    def of_mode(mode_id: int, own: dict[Series, tuple[float, float]]) -> list[Concentration]:
        (weight, weight2), found = own[OVERALL], []
        # This is how many times the variance is larger because a conversation's turns fail together.
        effect = counts.by_mode[mode_id].steady_weight2 / weight2
        for series in own.keys() & parts.keys():
            (part, part2), exposure = own[series], parts[series]
            # Strata are sampled at different rates, so a failure elsewhere may weigh far more than one in here.
            usual = (counts.steady.weight2 - traffic[series].weight2) / (whole - exposure)
            unit = max((weight2 - part2 + usual**2) / (weight - part + usual), weight2 / weight)
            inside = WeightedCount(part, exposure, effect * max(part2 / part, 1))
            outside = WeightedCount(max(weight - part, 0), whole - exposure, effect * unit)
            matters = part >= _CONCENTRATED_SHARE * weight and inside.rate >= _CONCENTRATED_RATIO * outside.rate
            if matters and (z := z_of_change(outside, inside)) > threshold:
                found.append((-z, Concentration("=".join(series), part / weight, exposure / whole)))
        return [each for _, each in sorted(found)[:_MOST_CONCENTRATIONS]]

    return {each: of_mode(each, own) for each, own in by_mode.items() if each != OTHER_MODE and each in counts.by_mode}
