"""Weighted means and their 95% intervals, from sums.

The intervals are Wilson's, at the number of independent verdicts that the weighted sample is worth.
"""

from math import hypot, sqrt
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Number = TypeVar("Number", float, Floats)

Z95 = 1.959964
# The prior assumes that the traces of a conversation agree, and counts as much as this many conversations.
_PRIOR_CONVERSATIONS = 3


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Sums(NamedTuple, Generic[Number]):
    """The sums of w, w², wy, w²y and w²y², for values y between 0 and 1 with weights w."""

    weight: Number
    weight2: Number
    value: Number
    value_weight2: Number
    value2_weight2: Number


class Pairs(NamedTuple, Generic[Number]):
    """The sums of w·w', w·w'·y and w·w'·y·y', over the ordered pairs of traces that share a conversation."""

    weight: Number
    passed: Number
    both: Number


def wilson(share: float, size: float, z: float = Z95) -> Interval:
    """The Wilson interval for a `share` of `size` independent trials, where `size` need not be whole."""
    share = _clamped(share)
    centre = (share * size + z * z / 2) / (size + z * z)
    half = z * sqrt(size * share * (1 - share) + z * z / 4) / (size + z * z)
    return Interval(share, min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share))


def spread_ratio(sums: Sums[Number]) -> Number:
    """The variance of a weighted mean over that of passes and failures which have nothing to do with the weights."""
    weight, weight2, value, value_weight2, value2_weight2 = sums
    # Two passes and two failures of typical weight are added, so that a few light verdicts cannot decide it.
    extra = 4 * weight2 / weight
    extra2 = extra * weight2 / weight
    mean = (value + extra / 2) / (weight + extra)
    spread = value2_weight2 - 2 * mean * value_weight2 + mean**2 * weight2 + extra2 * (mean**2 + (1 - mean) ** 2) / 2
    return spread / (weight2 + extra2) / (mean * (1 - mean))


def conversation_effect(sums: Sums[Number], pairs: Pairs[Number]) -> Number:
    """How many times larger a pass rate's variance is because the traces of a conversation tend to agree."""
    rate = sums.value / sums.weight
    covariance = pairs.both - 2 * rate * pairs.passed + rate**2 * pairs.weight
    conversations = sums.weight**2 / (sums.weight2 + pairs.weight)
    prior = _PRIOR_CONVERSATIONS * pairs.weight / conversations / 4 + 1e-9
    correlation = (covariance + prior) / (pairs.weight * rate * (1 - rate) + prior)
    return 1 + (correlation > 0) * correlation * pairs.weight / sums.weight2


def weighted_mean(sums: Sums[float], effect: float = 1.0, shift: float = 0.0) -> Interval:
    """`effect` is how many times the variance is larger than that of independent traces."""
    return wilson(sums.value / sums.weight + shift, sums.weight**2 / sums.weight2 / spread_ratio(sums) / effect)


def corrected(plain: Interval, shift: float, squared: float, size: float) -> Interval:
    """Prediction-powered inference: moves a judge's rate by its mean error on a random sample that was checked.

    `shift` is the mean of the check less the judge, `squared` the mean of that difference's square, and `size` the
    sample's effective size.
    """
    # Agresti and Min's interval for paired shares, which adds half a case of each of the four kinds.
    centre = shift * size / (size + 2)
    half = Z95 * sqrt(((squared * size + 1) / (size + 2) - centre**2) / (size + 2))
    value, middle = plain.value + shift, plain.value + centre
    low, high = middle - hypot(plain.value - plain.low, half), middle + hypot(plain.high - plain.value, half)
    return Interval(_clamped(value), _clamped(min(low, value)), _clamped(max(high, value)))


def with_unknown_share(known: Interval, share: float) -> Interval:
    """Manski's bounds: the interval holds however the `share` of the whole that was not measured turns out."""
    return Interval(known.value, known.low * (1 - share), _clamped(known.high * (1 - share) + share))


def widened(interval: Interval, margin: float) -> Interval:
    """Allows for an independent error of up to `margin`."""
    value, low, high = interval
    return Interval(value, _clamped(value - hypot(value - low, margin)), _clamped(value + hypot(high - value, margin)))


def _clamped(share: float) -> float:
    return min(max(share, 0.0), 1.0)
