"""Splits a change in a pass rate into what moved between parts of the traffic and what moved within them.

Each argument holds the sums of one time window (`drift.FIELDS`), with a column for each part, such as a segment value.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from judgestats.drift import FEWEST, TINY, WEIGHT, rate, size, smoothed_rate
from judgestats.estimates import Floats


def mix_effects(before: Floats, now: Floats, newcomers: bool = True) -> Floats:
    """What each part's change of share would have done to the rate, had its own rate stood still.

    A part that was hardly there before is taken at its present rate, or with `newcomers` false as having no effect.
    """
    overall = rate(before.sum(axis=1))
    rates = np.where(size(before) >= FEWEST, rate(before), rate(now) if newcomers else overall)
    return np.asarray((shares(now) - shares(before)) * (rates - overall))


def shares(parts: Floats) -> Floats:
    return np.asarray(parts[WEIGHT] / (parts[WEIGHT].sum() + TINY))


def part_z_scores(before: Floats, now: Floats, all_before: Floats, all_now: Floats) -> Floats:
    """Gives the z-score of each part's change against that of the rest. A new part starts at the old overall rate."""
    rest_before, rest_now = np.maximum(all_before[:, None] - before, 0), np.maximum(all_now[:, None] - now, 0)
    before, rest_before = (np.where(size(side) >= FEWEST, side, all_before[:, None]) for side in (before, rest_before))
    gap = rate(now) - rate(before) - (rate(rest_now) - rate(rest_before))
    variance = sum(_variance(sums) for sums in (before, now, rest_before, rest_now))
    return np.asarray(gap / np.sqrt(variance) * (size(now) >= FEWEST) * (size(rest_now) >= FEWEST))


def judge_moved(differences: Sequence[float], live_change: float) -> bool:
    """Whether the judge control set moved the same way as the live rate, significantly and by a third as much."""
    if len(differences) < FEWEST:
        return False
    towards = np.asarray(differences) * np.sign(live_change)
    # McNemar's test, which allows for an item's earlier result being a mean of several.
    z = towards.sum() / sqrt((towards**2).sum() + 1)
    return bool(z > 2.33 and towards.mean() >= abs(live_change) / 3)


def _variance(sums: Floats) -> Floats:
    steadied = smoothed_rate(sums)
    return steadied * (1 - steadied) / (size(sums) + TINY)
