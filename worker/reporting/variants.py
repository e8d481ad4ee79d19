"""Compares a variant, which is one value of a segment, with a baseline value on the same kinds of traffic and hours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS
from judgecore.store.verdicts import crossed_sums, unjudged
from judgecore.tally import EvaluatorVersion, Tally
from judgecore.times import HOUR
from judgestats import variants
from judgestats.estimates import Floats, Interval
from judgestats.variants import WEIGHT, SharedCells, StandardisedRate
from worker.judging.corrections import EPSILON, expected_rate
from worker.reporting.rates import RateEstimate
from worker.reporting.window import RateWindow

VariantOutcome = Literal["better", "worse", "no_difference", "too_early"]

ALPHA = 0.05
# Two variants have no difference if the interval lies within this distance of zero.
MARGIN = 0.05
LIKE_TRAFFIC = (*DEPLOYMENT_SEGMENTS, "feature")
# The first row is in the order that `judgestats.variants` expects, and `expected_rate` needs the others.
FIELDS = (
    *("verdicts", "first_w", "first_ww", "first_pass_w", "first_pass_ww", "pair_ww", "pair_pass_ww", "pair_both_ww"),
    *("doubt_shift_w", "scored_w", "pass_w", "passes_unreviewed_w", "fails_unreviewed_w", "doubt_waiting_w"),
    *("bottom_w", "bottom_done_w", "bottom_shift_w", "audit_shift_w", "unaudited_w"),
)
# Waiting traces are not a random part of the sample, so a cell is left out while more than this share of it waits.
_MOST_WAITING = 0.1
_RECENT_HOURS = 24
# A cell's number is its kind times this, plus its hours since the epoch.
_KIND_STEP = 2**32


@dataclass(frozen=True, slots=True)
class VariantComparison:
    """`rate` and `baseline_rate` are the pass rates on like traffic, and `difference` is the first minus the second.

    They are None without a shared hour. `size` is the number of independent verdicts that the difference is worth.
    `hours_left` is how long a comparison that is too early may yet take, and is None unless both are still running.
    `is_disputed` says that only the strong tier's random reviews keep it open, in which case waiting may not help.
    """

    baseline: str
    shared_hours: int = 0
    size: float = 0
    rate: float | None = None
    baseline_rate: float | None = None
    difference: Interval | None = None
    hours_left: int | None = None
    is_disputed: bool = False

    @property
    def outcome(self) -> VariantOutcome:
        return _outcome(self.difference) if self.difference else "too_early"

    @property
    def summary(self) -> str:
        if not self.difference:
            return "not comparable: no hour has verdicts of both on like traffic"
        if self.outcome == "no_difference":
            return f"no difference of {MARGIN * 100:.0f} points or more"
        if self.outcome != "too_early":
            return self.outcome
        if self.is_disputed:
            return "too early: the strong judge's reviews disagree with the cheap judge, so read some failures"
        if self.hours_left is None:
            return "too early, and the two no longer run side by side"
        count, unit = (self.hours_left, "hour") if self.hours_left < 48 else (round(self.hours_left / 24), "day")
        return f"too early: about {count:,} more {unit}{'s' * (count > 1)} at the present pace"

    def record(self) -> dict[str, Any]:
        """Returns the keys that `report --baseline --json` adds to a row."""
        value, low, high = self.difference or (None, None, None)
        return {
            "comparison": self.outcome,
            "difference": value,
            "difference_low": low,
            "difference_high": high,
            "compared_rate": self.rate,
            "baseline_rate": self.baseline_rate,
            "margin": MARGIN,
            "shared_hours": self.shared_hours,
            "hours_left": self.hours_left,
        }


class LikeTraffic:
    """One evaluator version's hourly sums in a window, from which any two values of the `compared` segment are paired.

    Only the traffic that has all of `segments` is read, and bursts are left out.
    """

    def __init__(
        self,
        connection: Connection,
        evaluator: EvaluatorVersion,
        compared: str,
        baselines: Sequence[str],
        segments: Mapping[str, str],
        window: RateWindow,
    ) -> None:
        self._compared = compared
        self._backlog = [
            each for each in unjudged.by_hour(connection, *window, evaluator.rubric) if each.awaits(evaluator)
        ]
        hours = crossed_sums.shared_hours(connection, evaluator, compared, baselines, *window)
        self._values, numbers = crossed_sums.by_hour(connection, evaluator, segments, hours, FIELDS)
        rows = np.frombuffer(numbers).reshape(-1, 2 + len(FIELDS))
        self._kinds: dict[tuple[str | None, ...], int] = {}
        self._combinations, self._sums = rows[:, 0].astype(np.int64), rows[:, 2:]
        kinds = np.array([self._kind(each) for each in self._values], dtype=np.int64)
        self._cells = kinds[self._combinations] * _KIND_STEP + rows[:, 1].astype(np.int64) // HOUR

    def compare(
        self, variant: RateEstimate, baseline: RateEstimate, now: float, alpha: float = ALPHA, since: float = 0
    ) -> VariantComparison:
        (ours, our_sums), (theirs, their_sums) = self._cells_of(variant), self._cells_of(baseline)
        shared, here, there = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
        cells = SharedCells(*np.divmod(shared, _KIND_STEP), our_sums[here], their_sums[there])
        cells, name = cells.only(cells.hours * HOUR >= since), baseline.segments[self._compared]
        if not len(cells.hours):
            return VariantComparison(name)
        pair = variants.standardise(cells)
        rate, baseline_rate = map(_corrected, pair, (variant, baseline))
        tested, size = variants.difference(*pair, alpha), variants.joint_size(*pair)
        found, hours_left = _around(rate - baseline_rate, tested), None
        is_open = _outcome(found) == "too_early"
        is_disputed = is_open and _outcome(tested) != "too_early" and abs(found.value - tested.value) >= MARGIN
        if is_open and not is_disputed and (pace := _size_per_hour(cells, int(now // HOUR))):
            hours_left = max(ceil((variants.size_to_decide(size, found, MARGIN, alpha) - size) / pace), 1)
        hours = len(np.unique(cells.hours))
        return VariantComparison(name, hours, size, rate, baseline_rate, found, hours_left, is_disputed)

    def _kind(self, values: Mapping[str, str]) -> int:
        kind = tuple(values.get(name) for name in LIKE_TRAFFIC if name != self._compared)
        return self._kinds.setdefault(kind, len(self._kinds))

    def _cells_of(self, rate: RateEstimate) -> tuple[NDArray[np.int64], Floats]:
        """Returns the numbers of the cells in which the rate's traffic has been judged, and the sums of each."""
        wanted = rate.segments.items()
        rows = np.array([wanted <= each.items() for each in self._values], dtype=bool)[self._combinations]
        cells, places = np.unique(self._cells[rows], return_inverse=True)
        sums = np.stack([np.bincount(places, column, len(cells)) for column in self._sums[rows].T], axis=1)
        waiting: dict[int, float] = defaultdict(float)
        for each in self._backlog:
            if wanted <= (values := dict(each.series)).items():
                waiting[self._kind(values) * _KIND_STEP + each.hour // HOUR] += each.waiting.weight
        waiting_weight = np.array([waiting.get(cell, 0) for cell in cells.tolist()])
        judged = (sums[:, WEIGHT] > EPSILON) & (waiting_weight <= _MOST_WAITING * (sums[:, WEIGHT] + waiting_weight))
        return cells[judged], sums[judged]


def _outcome(difference: Interval) -> VariantOutcome:
    if difference.high < 0:
        return "worse"
    if difference.low > 0:
        return "better"
    return "no_difference" if difference.low > -MARGIN and difference.high < MARGIN else "too_early"


def _corrected(standardised: StandardisedRate, estimate: RateEstimate) -> float:
    """Applies the strong tier's random reviews, as the variant's pass rate does."""
    sums = Tally(**dict(zip(FIELDS, standardised.sums.tolist(), strict=True)))
    return min(max(expected_rate(sums, estimate.corrections), 0), 1) if sums.scored_w > 0 else standardised.rate


def _around(corrected: float, tested: Interval) -> Interval:
    """Widens the tested interval to cover the corrected difference too, so that a result needs both to agree.

    The test leaves out random reviews: they are few, and their share depends on how heavily a variant is sampled.
    A correction scales a difference, so an end that is nearer to zero than the difference is moves less.
    """
    gap = corrected - tested.value
    moved = [end + gap * (min(end / tested.value, 1) if end * tested.value > 0 else 1) for end in tested[1:]]
    covered = [corrected, *tested, *moved]
    return Interval(corrected, max(min(covered), -1), min(max(covered), 1))


def _size_per_hour(cells: SharedCells, this_hour: int) -> float:
    recent = cells.only(cells.hours > this_hour - _RECENT_HOURS)
    if not len(recent.hours):
        return 0
    hours = min(max(this_hour - int(cells.hours.min()), 1), _RECENT_HOURS)
    return variants.joint_size(*variants.standardise(recent)) / hours
