"""Weighted means and their 95% intervals, from sums.

The intervals are Wilson's, at the number of independent verdicts that the weighted sample is worth.
"""

from math import sqrt
from typing import NamedTuple

Z95 = 1.959964


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Sums(NamedTuple):
    """Of w, w², wy, w²y and w²y², for values y between 0 and 1 with weights w."""

    weight: float
    weight2: float
    value: float
    value_weight2: float
    value2_weight2: float


def wilson(share: float, size: float, z: float = Z95) -> Interval:
    """`share` of `size` independent trials, where `size` need not be whole."""
    share = _clamped(share)
    centre = (share * size + z * z / 2) / (size + z * z)
    half = z * sqrt(size * share * (1 - share) + z * z / 4) / (size + z * z)
    return Interval(share, min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share))


def weighted_mean(sums: Sums, design_effect: float = 1.0, shift: float = 0.0) -> Interval:
    """`design_effect` is how many times the variance is larger than that of independent traces."""
    weight, weight2, value, value_weight2, value2_weight2 = sums
    mean = value / weight
    # Two typical passes and two failures steady the spread, where a few light verdicts would otherwise decide it.
    extra = 4 * weight2 / weight
    steadied = (value + extra / 2) / (weight + extra)
    spread = value2_weight2 - 2 * steadied * value_weight2 + steadied**2 * weight2
    extra2 = extra * weight2 / weight
    spread += extra2 * (steadied**2 + (1 - steadied) ** 2) / 2
    spread_ratio = spread / (weight2 + extra2) / (steadied * (1 - steadied))
    return wilson(mean + shift, weight**2 / weight2 / spread_ratio / design_effect)


def corrected(plain: Interval, shift: float, differs: float, size: float, reach: float = 1.0) -> Interval:
    """Prediction-powered inference: moves a judge's rate by its mean error on a random sample that was checked.

    `shift` is the mean of the check less the judge, `differs` the share on which they differ, `size` the
    sample's effective size, and `reach` the share of traffic that it was drawn from.
    """
    raised, lowered = (wilson((differs + sign * shift) / 2, size) for sign in (1, -1))
    # The two shares exclude each other, which widens their difference (Newcombe's method for paired data).
    together = 2 * sqrt(raised.value * lowered.value / max((1 - raised.value) * (1 - lowered.value), 1e-9))

    def distance(of_plain: float, up: float, down: float) -> float:
        return sqrt(of_plain**2 + reach**2 * (up**2 + down**2 + together * up * down))

    value = plain.value + reach * shift
    below = distance(plain.value - plain.low, raised.value - raised.low, lowered.high - lowered.value)
    above = distance(plain.high - plain.value, raised.high - raised.value, lowered.value - lowered.low)
    return Interval(_clamped(value), _clamped(value - below), _clamped(value + above))


def _clamped(share: float) -> float:
    return min(max(share, 0.0), 1.0)
