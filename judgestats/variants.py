"""Compares two variants' pass rates on like traffic, with an interval that stays valid however often it is looked at.

A cell is one period, usually an hour, of one kind of traffic in which both variants have verdicts. Both rates are
standardised to the same mix of cells, as in the Mantel-Haenszel risk difference, so neither the mix nor the time of day
can tell them apart. The interval is an asymptotic confidence sequence, with Robbins's normal mixture as its boundary.
"""

from math import hypot, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from judgestats.estimates import Floats, Interval, Mask, Pairs, Sums, conversation_effect, spread_ratio

# The sums of each cell begin with these. `SHIFT` is the passed weight that a second opinion on doubtful verdicts added.
COUNT, WEIGHT, WEIGHT2, PASSED, PASSED2, PAIRS, PAIRS_PASSED, PAIRS_BOTH, SHIFT = range(9)
_SQUARED = [WEIGHT2, PASSED2, PAIRS, PAIRS_PASSED, PAIRS_BOTH]
# The boundary is tightest at ten to fifteen times this many verdicts, which is when a bad canary is usually decided.
_MIXTURE_SIZE = 10
# These weigh the periods around a cell's own. With fewer, a quiet hour's few light verdicts would count far too much.
_NEAR_PERIODS = (0.1, 0.15, 0.25, 1, 0.25, 0.15, 0.1)
_BISECTIONS = 30
# A period has the first of these lengths at which a verdict shares its cell with this many others on average.
_PERIOD_HOURS, _FEWEST_OTHERS = (1, 3, 6, 24), 3
# A cell's number is its kind times this, plus its period.
KIND_STEP = 2**32


class HourlySums(NamedTuple):
    """One variant's rows of sums, each for an hour of a kind of traffic. Several rows may share both."""

    kinds: NDArray[np.int64]
    hours: NDArray[np.int64]
    sums: Floats

    def only(self, kept: Mask) -> "HourlySums":
        return HourlySums(self.kinds[kept], self.hours[kept], self.sums[kept])

    def by_cell(self, period_hours: int = 1) -> tuple[NDArray[np.int64], Floats]:
        """Returns the cells' numbers in order, and the sums of each."""
        cells, places = np.unique(self.kinds * KIND_STEP + self.hours // period_hours, return_inverse=True)
        return cells, np.stack([np.bincount(places, column, len(cells)) for column in self.sums.T], axis=1)


class SharedCells(NamedTuple):
    """`variant` and `baseline` have a row of sums for each cell. `periods` are numbered from the epoch."""

    kinds: NDArray[np.int64]
    periods: NDArray[np.int64]
    variant: Floats
    baseline: Floats
    period_hours: int

    @property
    def first_hours(self) -> NDArray[np.int64]:
        return self.periods * self.period_hours

    def only(self, kept: Mask) -> "SharedCells":
        return SharedCells(
            self.kinds[kept], self.periods[kept], self.variant[kept], self.baseline[kept], self.period_hours
        )


class StandardisedRate(NamedTuple):
    """`size` is the number of independent verdicts that it is worth, and `sums` are the cells' reweighted sums."""

    rate: float
    size: float
    sums: Floats

    def with_variance(self, added: float) -> "StandardisedRate":
        """`added` is in units of one verdict's variance."""
        return self._replace(size=1 / (1 / self.size + added))


def shared_cells(variant: HourlySums, baseline: HourlySums) -> SharedCells | None:
    """Pairs the two in the hours between the later one's start and the earlier one's end.

    Where verdicts are so few that most would be alone in their hour, a period is longer than an hour. Its length
    depends on the number of verdicts and not on their outcomes.
    """
    if not (len(variant.hours) and len(baseline.hours)):
        return None
    first, last = max(variant.hours.min(), baseline.hours.min()), min(variant.hours.max(), baseline.hours.max())
    if first > last:
        return None
    sides = [each.only((first <= each.hours) & (each.hours <= last)) for each in (variant, baseline)]
    _, places = np.unique(np.concatenate([each.kinds * KIND_STEP + each.hours for each in sides]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([each.sums[:, COUNT] for each in sides]))
    others_an_hour = counts @ (counts - 1) / counts.sum()
    hours = next((each for each in _PERIOD_HOURS if each * others_an_hour >= _FEWEST_OTHERS), _PERIOD_HOURS[-1])
    (ours, our_sums), (theirs, their_sums) = (each.by_cell(hours) for each in sides)
    shared, here, there = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    return SharedCells(*np.divmod(shared, KIND_STEP), our_sums[here], their_sums[there], hours) if len(shared) else None


def standardise(cells: SharedCells) -> tuple[StandardisedRate, StandardisedRate]:
    """Returns the variant's rate and the baseline's, with each cell counted by how much it says of their difference.

    A cell's factor depends on its number of verdicts and not on their weights, since a weight goes with the outcome
    when failures are sampled more heavily. That keeps the difference unbiased even if a cell has only two verdicts.
    """
    variant, baseline = cells.variant, cells.baseline
    usual_weights = _usual_weight(cells, variant) * _usual_weight(cells, baseline)
    factor = 1 / (usual_weights * (variant[:, COUNT] + baseline[:, COUNT]))
    return _reweighted(variant, factor * baseline[:, WEIGHT]), _reweighted(baseline, factor * variant[:, WEIGHT])


def joint_size(variant: StandardisedRate, baseline: StandardisedRate) -> float:
    """Returns the size of one sample whose rate would be as precise as the difference of these two."""
    return 1 / (1 / variant.size + 1 / baseline.size)


def difference(variant: StandardisedRate, baseline: StandardisedRate, alpha: float) -> Interval:
    """The chance that this interval ever misses the true difference, at any look, is about `alpha` at most."""
    evidence = float(_boundary(np.array(joint_size(variant, baseline)), alpha)) / 2
    (below, above), (base_below, base_above) = (
        [abs(_likelihood_bound(each, evidence, end) - each.rate) for end in (0, 1)] for each in (variant, baseline)
    )
    value = variant.rate - baseline.rate
    return Interval(value, value - hypot(below, base_above), value + hypot(above, base_below))


def size_to_decide(size: float, found: Interval, margin: float, alpha: float) -> float:
    """Returns the joint size at which the interval would leave out zero or lie within `margin`, if its centre stays."""
    towards_zero = found.high - found.value if found.value < 0 else found.value - found.low
    shrunk_to = max(
        abs(found.value) / towards_zero,
        min((margin - found.value) / (found.high - found.value), (margin + found.value) / (found.value - found.low)),
    )
    sizes = size * np.geomspace(1, 1e6, 600)
    widths = np.sqrt(_boundary(sizes, alpha) / sizes)
    return float(sizes[np.argmax(widths <= max(widths[0] * shrunk_to, widths[-1]))])


def _boundary(size: Floats, alpha: float) -> Floats:
    """Returns the square of the z-score that a confidence sequence uses at this size."""
    squared: Floats = (1 + _MIXTURE_SIZE / size) * np.log((1 + size / _MIXTURE_SIZE) / alpha**2)
    return squared


def _likelihood_bound(found: StandardisedRate, evidence: float, end: float) -> float:
    """Returns the rate, towards `end`, against which the log likelihood ratio is `evidence`.

    A normal approximation would be too narrow when failures are few.
    """
    near = rate = min(max(found.rate, 1e-9), 1 - 1e-9)
    for _ in range(_BISECTIONS):
        middle = (near + end) / 2
        divergence = rate * log(rate / middle) + (1 - rate) * log((1 - rate) / max(1 - middle, 1e-18))
        near, end = (middle, end) if found.size * divergence < evidence else (near, middle)
    return end


def _usual_weight(cells: SharedCells, sums: Floats) -> Floats:
    """Returns the weight to expect of a verdict in each cell, from its period and its kind of traffic.

    Sampling rates change with both. The cell's own verdicts count only if there are no others near it.
    """
    weight, weight2, periods = sums[:, WEIGHT], sums[:, WEIGHT2], cells.periods - cells.periods.min()

    def near(amounts: Floats) -> Floats:
        by_period = np.convolve(np.bincount(periods, amounts), _NEAR_PERIODS)
        around: Floats = by_period[periods + len(_NEAR_PERIODS) // 2]
        return around - amounts * (1 - 1e-6)

    def of_kind(amounts: Floats) -> Floats:
        return np.bincount(cells.kinds, amounts)[cells.kinds] - amounts

    of_period = near(weight2) / near(weight)
    # One ordinary verdict is added to the kind, so that a rare kind is taken to be like the others.
    return of_period * (of_kind(weight2) + of_period**2) / (of_kind(weight * of_period) + of_period**2)


def _reweighted(cells: Floats, factors: Floats) -> StandardisedRate:
    sums = factors @ cells
    sums[_SQUARED] = factors**2 @ cells[:, _SQUARED]
    passes = Sums(*sums[[WEIGHT, WEIGHT2, PASSED, PASSED2, PASSED2]])
    # A sample that has no heavy failure by chance must not look the more precise for it.
    effect = max(spread_ratio(passes), 1) * conversation_effect(passes, Pairs(*sums[[PAIRS, PAIRS_PASSED, PAIRS_BOTH]]))
    rate = min(max((sums[PASSED] + sums[SHIFT]) / sums[WEIGHT], 0), 1)
    return StandardisedRate(float(rate), float(sums[WEIGHT] ** 2 / sums[WEIGHT2] / effect), sums)
