"""Tests weighted counts of rare events, such as the failures of one mode in a week's traffic.

Each test gives a z-score, which is the signed root of the likelihood ratio of Poisson counts. That is close to normal
far into the tails, even for a handful of events. A weighted count enters at the number of events that it is worth.
"""

from collections.abc import Mapping
from math import copysign, log, sqrt
from statistics import NormalDist
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")

# A rate is taken to vary by this fraction of itself for no lasting reason, so a huge sample does not prove a trifle.
_RELATIVE_VARIATION = 0.05


class WeightedCount(NamedTuple):
    """The events have `weight` in all, among traffic of weight `exposure`. One independent event weighs `unit`."""

    weight: float
    exposure: float
    unit: float

    @property
    def rate(self) -> float:
        return self.weight / self.exposure

    @property
    def events(self) -> float:
        return self.weight / self.unit


def z_of_change(before: WeightedCount, after: WeightedCount) -> float:
    """Compares two rates. The score is positive if the rate `after` is the higher."""
    events = before.events + after.events
    if not events:
        return 0.0
    sizes = [each.exposure / each.unit for each in (before, after)]
    expected = [events * size / sum(sizes) for size in sizes]
    deviance = _deviance(before.events, expected[0]) + _deviance(after.events, expected[1])
    dispersion = 1 + 2 * _RELATIVE_VARIATION**2 * expected[0] * expected[1] / events
    return copysign(sqrt(deviance / dispersion), after.rate - before.rate)


def z_above(count: WeightedCount, rate: float) -> float:
    """Compares a count with a known rate, which must be above zero."""
    expected = rate * count.exposure / count.unit
    dispersion = 1 + _RELATIVE_VARIATION**2 * expected
    return copysign(sqrt(_deviance(count.events, expected) / dispersion), count.events - expected)


def critical_z(chance: float) -> float:
    """Returns the score that is exceeded with this probability."""
    return -NormalDist().inv_cdf(chance)


def beyond_chance(scores: Mapping[Key, float], level: float = 0.05) -> set[Key]:
    """Holm's two-sided procedure: the probability that any of the returned keys is there by chance is `level`."""
    found: set[Key] = set()
    for key in sorted(scores, key=lambda each: -abs(scores[each])):
        if abs(scores[key]) < critical_z(level / 2 / (len(scores) - len(found))):
            break
        found.add(key)
    return found


def _deviance(observed: float, expected: float) -> float:
    return max(2 * ((observed and observed * log(observed / expected)) - observed + expected), 0)
