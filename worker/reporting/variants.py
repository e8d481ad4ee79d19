"""Compares a variant, which is one value of a segment, with a baseline value on the same kinds of traffic and hours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection

from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS
from judgecore.store.verdicts import unjudged, user_sample
from judgecore.store.verdicts.sums import crossed_sums
from judgecore.tally import EvaluatorVersion, Tally
from judgecore.times import HOUR
from judgecore.wording import counted
from judgestats import variants
from judgestats.estimates import Interval
from judgestats.heavy_users import UserSample, lasting_variances
from judgestats.variants import KIND_STEP, WEIGHT, HourlySums, SharedCells, StandardisedRate
from worker.judging.corrections import EPSILON, expected_rate
from worker.reporting.rates import RateEstimate
from worker.reporting.window import RateWindow

VariantOutcome = Literal["better", "worse", "no_difference", "too_early"]
Obstacle = Literal["reviews_disagree", "heavy_users"]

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


@dataclass(frozen=True, slots=True)
class VariantComparison:
    """`rate` and `baseline_rate` are the pass rates on like traffic, and `difference` is the first minus the second.

    They are None without a shared hour. `size` is the number of independent verdicts that the difference is worth.
    `hours_left` is how long a comparison that is too early may yet take, and is None unless both are still running.
    `obstacle` says why waiting may not help.
    """

    baseline: str
    shared_hours: int = 0
    size: float = 0
    rate: float | None = None
    baseline_rate: float | None = None
    difference: Interval | None = None
    hours_left: int | None = None
    obstacle: Obstacle | None = None

    @property
    def outcome(self) -> VariantOutcome:
        return _outcome(self.difference) if self.difference else "too_early"

    @property
    def summary(self) -> str:
        if not self.difference:
            return "not comparable: the two have no verdicts on like traffic at the same time"
        if self.outcome == "no_difference":
            return f"no difference of {MARGIN * 100:.0f} points or more"
        if self.outcome != "too_early":
            return self.outcome
        if self.obstacle == "heavy_users":
            return "too early, and waiting may not help: much of the traffic is from a few users, who each get only one"
        if self.obstacle == "reviews_disagree":
            return "too early: the strong judge's reviews disagree with the cheap judge, so read some failures"
        if self.hours_left is None:
            return "too early, and the two no longer run side by side"
        count, unit = (self.hours_left, "hour") if self.hours_left < 48 else (round(self.hours_left / 24), "day")
        return f"too early: about {counted(count, f'more {unit}')} at the present pace"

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
        self._user_verdicts = cache(partial(user_sample.spread_over, connection, evaluator, segments))
        self._backlog = [
            each for each in unjudged.by_hour(connection, *window, evaluator.rubric) if each.awaits(evaluator)
        ]
        hours = crossed_sums.hours_of_shared_days(connection, evaluator, compared, baselines, *window)
        self._values, numbers = crossed_sums.by_hour(connection, evaluator, segments, hours, FIELDS)
        rows = np.frombuffer(numbers).reshape(-1, 2 + len(FIELDS))
        self._kinds: dict[tuple[str | None, ...], int] = {}
        self._combinations = rows[:, 0].astype(np.int64)
        kinds = np.array([self._kind(each) for each in self._values], dtype=np.int64)
        self._rows = HourlySums(kinds[self._combinations], rows[:, 1].astype(np.int64) // HOUR, rows[:, 2:])

    def compare(
        self, variant: RateEstimate, baseline: RateEstimate, now: float, alpha: float = ALPHA, since: float = 0
    ) -> VariantComparison:
        name = baseline.segments[self._compared]
        if not (cells := variants.shared_cells(self._judged(variant, since), self._judged(baseline, since))):
            return VariantComparison(name)
        lasting = self._lasting_variances(variant, baseline, cells)
        plain = variants.standardise(cells)
        pair = plain[0].with_variance(lasting[0]), plain[1].with_variance(lasting[1])
        rate, baseline_rate = map(_corrected, pair, (variant, baseline))
        tested, size = variants.difference(*pair, alpha), variants.joint_size(*pair)
        found, hours = _around(rate - baseline_rate, tested), len(np.unique(cells.periods)) * cells.period_hours
        comparison = VariantComparison(name, hours, size, rate, baseline_rate, found)
        if comparison.outcome != "too_early":
            return comparison
        if _outcome(tested) != "too_early" and abs(found.value - tested.value) >= MARGIN:
            return replace(comparison, obstacle="reviews_disagree")
        # More verdicts reduce only the part of the variance that is not due to the choice of users.
        variance = 1 / variants.size_to_decide(size, found, MARGIN, alpha) - sum(lasting)
        if variance <= 0:
            return replace(comparison, obstacle="heavy_users")
        if not (pace := _size_per_hour(cells, int(now // HOUR))):
            return comparison
        return replace(comparison, hours_left=max(ceil((1 / variance - variants.joint_size(*plain)) / pace), 1))

    def _lasting_variances(
        self, variant: RateEstimate, baseline: RateEstimate, cells: SharedCells
    ) -> tuple[float, float]:
        first, end = cells.first_hours.min(), cells.first_hours.max() + cells.period_hours
        verdicts = self._user_verdicts(int(first) * HOUR, int(end) * HOUR)
        numbers: dict[str | None, int] = {None: 0}

        def sample_of(rate: RateEstimate) -> UserSample:
            wanted = rate.segments.items()
            rows = [
                (numbers.setdefault(each.user_id or None, len(numbers)), each.part, each.passed)
                for each in verdicts
                if wanted <= each.segments.items()
            ]
            users, parts, passed = np.array(rows, dtype=np.int64).reshape(-1, 3).T
            return UserSample(users, parts, passed > 0)

        return lasting_variances(sample_of(variant), sample_of(baseline))

    def _kind(self, values: Mapping[str, str]) -> int:
        kind = tuple(values.get(name) for name in LIKE_TRAFFIC if name != self._compared)
        return self._kinds.setdefault(kind, len(self._kinds))

    def _judged(self, rate: RateEstimate, since: float) -> HourlySums:
        """Returns a row for each hour and kind in which the rate's traffic has been judged."""
        wanted = rate.segments.items()
        rows = np.array([wanted <= each.items() for each in self._values], dtype=bool)[self._combinations]
        cells, sums = self._rows.only(rows & (self._rows.hours * HOUR >= since)).by_cell()
        waiting: dict[int, float] = defaultdict(float)
        for each in self._backlog:
            if wanted <= (values := dict(each.series)).items():
                waiting[self._kind(values) * KIND_STEP + each.hour // HOUR] += each.waiting.weight
        waiting_weight = np.array([waiting.get(cell, 0) for cell in cells.tolist()]) if waiting else 0
        judged = (sums[:, WEIGHT] > EPSILON) & (waiting_weight <= _MOST_WAITING * (sums[:, WEIGHT] + waiting_weight))
        return HourlySums(*np.divmod(cells, KIND_STEP), sums).only(judged)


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
    recent = cells.only(cells.first_hours + cells.period_hours > this_hour - _RECENT_HOURS)
    if not len(recent.periods):
        return 0
    since = min(max(this_hour - _RECENT_HOURS, int(cells.first_hours.min())), int(recent.first_hours.min()))
    hours = max(this_hour - since, 1)
    return variants.joint_size(*variants.standardise(recent)) / hours
