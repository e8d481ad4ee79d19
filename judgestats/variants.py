"""Compares two variants' pass rates on like traffic, with an interval that stays valid however often it is looked at.

A cell is one hour of one kind of traffic in which both variants have verdicts. Both rates are standardised to the
same mix of cells, as in the Mantel-Haenszel risk difference, so neither the mix nor the time of day can tell them
apart. The interval is an asymptotic confidence sequence, with Robbins's normal mixture as its boundary.
"""

from math import hypot, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from judgestats.estimates import Floats, Interval, Mask, Pairs, Sums, conversation_effect, spread_ratio

# The sums of each cell begin with these. `SHIFT` is the passed weight that a second opinion on doubtful verdicts added.
COUNT, WEIGHT, WEIGHT2, PASSED, PASSED2, PAIRS, PAIRS_PASSED, PAIRS_BOTH, SHIFT = range(9)
_SQUARED = [WEIGHT2, PASSED2, PAIRS, PAIRS_PASSED, PAIRS_BOTH]
# The boundary is tightest at about ten times this many verdicts, which is when a canary is usually decided.
_MIXTURE_SIZE = 30
_BISECTIONS = 30


class SharedCells(NamedTuple):
    """`variant` and `baseline` have a row of sums for each cell. Cells are in order of their kind, and then hour."""

    kinds: NDArray[np.int64]
    hours: NDArray[np.int64]
    variant: Floats
    baseline: Floats

    def only(self, kept: Mask) -> "SharedCells":
        return SharedCells(self.kinds[kept], self.hours[kept], self.variant[kept], self.baseline[kept])


class StandardisedRate(NamedTuple):
    """`size` is the number of independent verdicts that it is worth, and `sums` are the cells' reweighted sums."""

    rate: float
    size: float
    sums: Floats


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
    """Returns the weight to expect of a verdict in each cell, from its hour and its kind of traffic.

    Sampling rates change with both. The cell's own verdicts count only if there are no others near it.
    """
    weight, weight2, hours = sums[:, WEIGHT], sums[:, WEIGHT2], cells.hours - cells.hours.min() + 1

    def near(amounts: Floats) -> Floats:
        by_hour = np.bincount(hours, amounts, hours.max() + 2)
        return by_hour[hours] - amounts * (1 - 1e-6) + (by_hour[hours - 1] + by_hour[hours + 1]) / 4

    def of_kind(amounts: Floats) -> Floats:
        return np.bincount(cells.kinds, amounts)[cells.kinds] - amounts

    of_hour = near(weight2) / near(weight)
    # One ordinary verdict is added to the kind, so that a rare kind is taken to be like the others.
    return of_hour * (of_kind(weight2) + of_hour**2) / (of_kind(weight * of_hour) + of_hour**2)


def _reweighted(cells: Floats, factors: Floats) -> StandardisedRate:
    sums = factors @ cells
    sums[_SQUARED] = factors**2 @ cells[:, _SQUARED]
    passes = Sums(*sums[[WEIGHT, WEIGHT2, PASSED, PASSED2, PASSED2]])
    # A sample that has no heavy failure by chance must not look the more precise for it.
    effect = max(spread_ratio(passes), 1) * conversation_effect(passes, Pairs(*sums[[PAIRS, PAIRS_PASSED, PAIRS_BOTH]]))
    rate = min(max((sums[PASSED] + sums[SHIFT]) / sums[WEIGHT], 0), 1)
    return StandardisedRate(float(rate), float(sums[WEIGHT] ** 2 / sums[WEIGHT2] / effect), sums)
