"""Works out how much two variants' pass rates can differ only because different users got them.

Some users' requests pass more often than others'. If a few users make much of the traffic and each always gets the
same variant, that part of the difference does not shrink however many verdicts there are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from judgestats.estimates import Floats, Mask

# Until the sample shows otherwise, two verdicts of one user are taken to be correlated by this much.
_USUAL_CORRELATION = 0.05
_PRIOR_PAIRS = 200


class UserSample(NamedTuple):
    """One variant's verdicts. Users are numbered from 1, and 0 is nobody known. `parts` divide the period."""

    users: NDArray[np.int64]
    parts: NDArray[np.int64]
    passed: Mask


def lasting_variances(variant: UserSample, baseline: UserSample) -> tuple[float, float]:
    """Returns what the choice of users adds to the variance of each rate, in units of one verdict's variance.

    Only pairs of verdicts from different parts of the period count, so that one visit does not look like a heavy
    user. A user who gets both variants alike adds nothing, since their effect cancels out of the difference.
    """
    samples = variant, baseline
    if min(len(np.unique(each.parts)) for each in samples) < 2:
        return 0, 0
    shape = max(each.users.max() for each in samples) + 1, max(each.parts.max() for each in samples) + 1

    def by_user_and_part(sample: UserSample, amounts: Floats | float) -> Floats:
        sums = np.zeros(shape)
        np.add.at(sums, (sample.users, sample.parts), amounts)
        return sums

    counts = [by_user_and_part(each, 1) for each in samples]
    covariance, pairs = _USUAL_CORRELATION * _PRIOR_PAIRS, float(_PRIOR_PAIRS)
    for sample, count in zip(samples, counts, strict=True):
        rate, verdicts = (sample.passed.sum() + 1) / (len(sample.passed) + 2), count[1:].sum(axis=1)
        residuals = by_user_and_part(sample, (sample.passed - rate) / np.sqrt(rate * (1 - rate)))[1:]
        # These weights keep the heaviest user from deciding the correlation alone.
        weights, shares = (1 + _USUAL_CORRELATION * verdicts) ** -2, verdicts / count.sum()
        covariance += weights @ _pair_sums(residuals, residuals)
        # A heavy user pulls the variant's own rate towards theirs, which hides this much of their effect.
        pairs += (weights * (1 - 2 * shares + shares @ shares)) @ _pair_sums(count[1:], count[1:])
    correlation = min(max(covariance / pairs, 0), 1)
    across = _same_user_chance(*counts)
    ours, theirs = (correlation * max(_same_user_chance(count, count) - across, 0) for count in counts)
    return ours, theirs


def _pair_sums(one: Floats, other: Floats) -> Floats:
    """Returns, for each row, the sum of the products of its entries that are in different columns."""
    sums: Floats = one.sum(axis=-1) * other.sum(axis=-1) - (one * other).sum(axis=-1)
    return sums


def _same_user_chance(one: Floats, other: Floats) -> float:
    return float(_pair_sums(one[1:], other[1:]).sum() / _pair_sums(one.sum(axis=0), other.sum(axis=0)))
