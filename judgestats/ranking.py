"""Fits Bradley-Terry scores to pairwise results, and chooses which pairs to judge next.

Pairs are drawn at random with known probabilities, and each result is weighted by the inverse of its probability. The
fit therefore estimates what judging every pair would give, even where the judge does not follow the model. The draws
for a request depend only on other requests, so the variance can be summed request by request.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtrit

from judgestats.estimates import Floats, Interval, Mask, wilson

Indexes = NDArray[np.intp]

# This weak penalty keeps the strength of a variant that never loses finite.
_RIDGE = 1e-3
# Every variance is raised as if one more request had gone the other way, so that unanimous results still have one.
_SURPRISE = 0.5
# No pair's priority falls below this share of the mean, which bounds the weights.
_LEAST_PRIORITY = 0.4
_MOST_STEPS = 200
_ROUNDS = 6
_LEAST_ROUND = 8


class Match(NamedTuple):
    """Variants `a` and `b` met on a `request`, with this `probability`. `points` is a's: 1, 0 or 0.5 for a tie."""

    request: int
    a: int
    b: int
    points: float
    probability: float = 1.0


@dataclass(frozen=True)
class BradleyTerry:
    """`strengths` are log-odds with a mean of 0. A variant's score is its mean chance of beating each of the others.

    `covariance` is that of the scores, and `requests` counts the requests on which each variant was judged.
    """

    strengths: Floats
    scores: Floats
    covariance: Floats
    requests: Indexes

    def interval(self, variant: int) -> Interval:
        """Returns the 95% Wilson interval, at the number of independent results that the score is worth."""
        score, count = float(self.scores[variant]), int(self.requests[variant])
        if count < 2:
            return Interval(score, 0.0, 1.0)
        size = (score * (1 - score) + _SURPRISE / count) / (self.covariance[variant, variant] + _SURPRISE / count**2)
        _, low, high = wilson(score, float(size), float(stdtrit(count - 1, 0.975)))
        # The penalty keeps a variant that never loses just short of 1, which its interval must still include.
        return Interval(score, 0.0 if score * size < 0.5 else low, 1.0 if (1 - score) * size < 0.5 else high)

    def leads(self) -> Floats:
        """Returns by how many standard errors each row's variant is ahead of each column's."""
        own = np.diag(self.covariance) + _SURPRISE / np.maximum(self.requests, 1) ** 2
        variance = own[:, None] + own - 2 * self.covariance
        return np.asarray((self.scores[:, None] - self.scores) / np.sqrt(variance))

    def beats(self) -> Mask:
        """Says where a lead is beyond chance. Over all the pairs together, the risk of a false one is at most 5%."""
        variants = len(self.scores)
        freedom = np.minimum.outer(self.requests, self.requests) - 1
        critical = stdtrit(np.maximum(freedom, 1), 1 - 0.05 / (variants * (variants - 1)))
        return np.asarray((self.leads() > critical) & (freedom > 0))

    def priorities(self) -> Floats:
        """A pair is worth more if its result is hard to predict, and if either variant's place is still in doubt."""
        chances = _chances(self.strengths)
        gaps = np.abs(self.leads()) + np.diag(np.full(len(self.scores), np.inf))
        doubt = 1 / np.maximum(gaps.min(axis=1), 2)
        worth = np.sqrt(chances * (1 - chances)) * np.hypot.outer(doubt, doubt)
        return np.asarray(np.maximum(worth / worth.mean(), _LEAST_PRIORITY))


def fit_bradley_terry(matches: Sequence[Match], variants: int) -> BradleyTerry:
    table = np.array(matches, dtype=float).reshape(-1, len(Match._fields))
    (request, a, b), points, weight = table[:, :3].T.astype(np.intp), table[:, 3], 1 / table[:, 4]
    met, won = np.zeros((2, variants, variants))
    np.add.at(met, (a, b), weight)
    np.add.at(won, (a, b), weight * points)
    met, won = met + met.T, won + (met - won).T

    strengths = np.zeros(variants)
    for _ in range(_MOST_STEPS):
        chances = _chances(strengths)
        curvature = _laplacian(met * chances * (1 - chances)) + _RIDGE * np.eye(variants)
        step = np.linalg.solve(curvature, (won - met * chances).sum(axis=1) - _RIDGE * strengths)
        if (longest := np.abs(step).max()) < 1e-8:
            break
        # A full Newton step can overshoot where results are one-sided.
        strengths += step / max(longest, 1)

    # A request's results share its answers, so their errors are added up before they are squared.
    residuals = weight * (points - chances[a, b])
    cells, shape = (np.tile(request, 2), np.concatenate([a, b])), (request.max(initial=0) + 1, variants)
    errors = coo_array((np.concatenate([residuals, -residuals]), cells), shape).tocsr()
    requests = np.bincount(np.unique(np.stack(cells), axis=1)[1], minlength=variants)
    slopes = np.linalg.solve(curvature, _laplacian(chances * (1 - chances)) / (variants - 1))
    # Residuals are smaller than the true errors, since the strengths were fitted to them.
    slopes *= np.sqrt(requests / np.maximum(requests - 1, 1))
    covariance = slopes.T @ (errors.T @ errors).toarray() @ slopes
    return BradleyTerry(strengths, (chances.sum(axis=1) - 0.5) / (variants - 1), covariance, requests)


def _chances(strengths: Floats) -> Floats:
    return np.asarray(expit(strengths[:, None] - strengths))


def _laplacian(weights: Floats) -> Floats:
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)


def play_tournament(
    present: Sequence[Sequence[int]], variants: int, judge: Callable[[list[Match]], list[Match]], seed: int = 0
) -> list[Match]:
    """`present` lists the variants that answered each request. `judge` returns the matches that it could score.

    The requests are taken in a few rounds, and the fit so far guides each round's draws.
    """
    random = np.random.default_rng(seed)
    matches: list[Match] = []
    for requests in np.array_split(random.permutation(len(present)), ceil(min(len(present) / _LEAST_ROUND, _ROUNDS))):
        priorities = fit_bradley_terry(matches, variants).priorities()
        matches += judge(
            [
                Match(request, a, b, 0.5, probability)
                for request in map(int, requests)
                for a, b, probability in draw_pairs(
                    present[request], pairs_per_request(len(present[request]), len(present)), priorities, random
                )
            ]
        )
    return matches


def pairs_per_request(variants: int, requests: int) -> int:
    """A request gets as many pairs as a Swiss tournament has. A lone request gets twice as many."""
    return min(ceil(variants * log2(variants) / min(requests, 2)), variants * (variants - 1) // 2)


def draw_pairs(
    present: Sequence[int], count: int, priorities: Floats, random: np.random.Generator
) -> list[tuple[int, int, float]]:
    """Draws `count` different pairs of the `present` variants, and returns each with the probability that it had."""
    a, b = np.asarray(present)[random.permutation(np.transpose(np.triu_indices(len(present), 1)))].T
    worth, chances = priorities[a, b], np.zeros(len(a))
    certain = np.full(len(a), count >= len(a))
    while not certain.all():
        chances = worth * (count - certain.sum()) / worth[~certain].sum()
        if not (chances[~certain] >= 1).any():
            break
        certain |= chances >= 1
    chances[certain] = 1
    # This is systematic sampling: evenly spaced marks along the probabilities, laid end to end.
    drawn = np.searchsorted(np.cumsum(chances)[:-1], random.random() + np.arange(count), side="right")
    return [(int(a[index]), int(b[index]), float(chances[index])) for index in np.unique(drawn)]


def cut_off(pairs: Sequence[tuple[int, int]], variants: int) -> list[int]:
    """Returns the variants that no chain of pairs links to the largest group, and that so cannot be ranked with it."""
    cells = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    _, groups = connected_components(coo_array((np.ones(len(pairs)), cells), (variants, variants)), directed=False)
    return [int(variant) for variant in np.flatnonzero(groups != np.bincount(groups).argmax())]
