"""How far a judge agrees with people."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from judgestats.estimates import Z95, Floats, Interval, Mask, Sums, weighted_mean

Ints = NDArray[np.int64]

NO_VERDICT = -1
_RESAMPLES = 2000
# Imaginary items spread evenly over the confusion matrix. Without them a small set with no
# disagreement resamples only to itself, and its interval has no width.
_PRIOR_ITEMS = 2


@dataclass(frozen=True)
class Ratings:
    """Labels as indices below `classes`. `judge` has a row for each order that the items were shown in.

    When the classes are `ordered`, a disagreement counts by the square of its distance.
    """

    people: Ints
    judge: Ints
    weights: Floats
    classes: int
    ordered: bool = False

    def only(self, wanted: Mask) -> Self:
        return replace(self, people=self.people[wanted], judge=self.judge[:, wanted], weights=self.weights[wanted])

    def answered(self) -> Self:
        """Without the items on which the judge gave no verdict in any order."""
        return self.only(np.any(self.judge != NO_VERDICT, axis=0))

    def at_worst(self) -> Self:
        """With each missing verdict replaced by the class furthest from the person's."""
        furthest = np.where(self.people * 2 < self.classes - 1, self.classes - 1, 0)
        return replace(self, judge=np.where(self.judge == NO_VERDICT, furthest, self.judge))

    def tables(self) -> Floats:
        """A weighted confusion matrix for each order: people in rows, and no verdict as the last class."""
        size = self.classes + 1
        cells = self.people * size + self.judge % size
        return np.array([np.bincount(row, self.weights, size * size) for row in cells], float).reshape(-1, size, size)


class PeoplePair(NamedTuple):
    """`first` and `second` are the annotators' numbers."""

    first: int
    second: int
    n: int
    kappa: float


def kappa(ratings: Ratings) -> float | None:
    """Cohen's kappa, averaged over the orders. It says nothing, and is None, unless people used two classes."""
    # The console uses the rest of this module, and should not wait a second for this import.
    from sklearn.metrics import cohen_kappa_score

    if len(np.unique(ratings.people)) < 2:
        return None
    options = {
        "labels": [*range(ratings.classes), NO_VERDICT],
        "weights": "quadratic" if ratings.ordered else None,
        "sample_weight": ratings.weights,
    }
    return float(np.mean([cohen_kappa_score(ratings.people, row, **options) for row in ratings.judge]))


def kappa_of_tables(tables: Floats, ordered: bool) -> Floats:
    """What `kappa` gives, for many sets of `Ratings.tables` at once: scikit-learn takes milliseconds for each."""
    steps = np.arange(tables.shape[-1])
    distance = (steps[:, None] - steps) ** 2 if ordered else steps[:, None] != steps
    observed = (tables * distance).sum(axis=(-2, -1)) * tables.sum(axis=(-2, -1))
    by_chance = np.einsum("...i,...j,ij->...", tables.sum(axis=-1), tables.sum(axis=-2), distance)
    ratio = np.divide(observed, by_chance, out=np.ones_like(observed), where=by_chance > 0)
    return np.asarray(1 - ratio.mean(axis=-1))


def quick_kappa(ratings: Ratings) -> float | None:
    """What `kappa` gives, without loading scikit-learn."""
    return float(kappa_of_tables(ratings.tables(), ratings.ordered)) if len(np.unique(ratings.people)) > 1 else None


def kappa_with_interval(ratings: Ratings, estimate: Callable[[Ratings], float | None] = kappa) -> Interval | None:
    """With a 95% percentile bootstrap interval over items, the same at every run."""
    if (value := estimate(ratings)) is None:
        return None
    low, high = np.quantile(kappa_of_tables(_resampled_tables(ratings), ratings.ordered), [0.025, 0.975])
    return Interval(value, min(float(low), value), max(float(high), value))


def _resampled_tables(ratings: Ratings) -> Floats:
    """Items that are alike are drawn together, so the work follows the kinds of item and not their number."""
    size, orders, items = ratings.classes + 1, len(ratings.judge), len(ratings.people)
    real, counts = np.unique(
        np.column_stack([ratings.people, *(ratings.judge % size), ratings.weights]), axis=0, return_counts=True
    )
    used = np.unique(np.append(ratings.people, ratings.judge[ratings.judge != NO_VERDICT]))
    imaginary = [[person, *[judge] * orders, ratings.weights.mean()] for person in used for judge in used]
    kinds = np.vstack([real, imaginary])
    shares = np.append(counts, np.full(len(imaginary), _PRIOR_ITEMS / len(imaginary)))
    cells = (kinds[:, :1] * size + kinds[:, 1:-1] + np.arange(orders) * size * size).astype(np.int64).ravel()
    random = np.random.default_rng(0)
    draws = (random.multinomial(items, shares / shares.sum()) * kinds[:, -1] for _ in range(_RESAMPLES))
    tables = [np.bincount(cells, np.repeat(draw, orders), orders * size * size) for draw in draws]
    return np.array(tables, float).reshape(_RESAMPLES, orders, size, size)


def share_agreed(ratings: Ratings) -> float | None:
    if not len(ratings.people):
        return None
    return float(np.average((ratings.judge == ratings.people).mean(axis=0), weights=ratings.weights))


def share_of(happened: Mask, weights: Floats) -> Interval | None:
    if not len(happened):
        return None
    hits = weights[happened]
    return weighted_mean(Sums(*map(float, (weights.sum(), weights @ weights, hits.sum(), hits @ hits, hits @ hits))))


def pearson(ratings: Ratings, scores: Sequence[float]) -> float | None:
    """The correlation of the classes' `scores`; None when either side never varies."""
    people, judge = np.take(scores, ratings.people), np.take(scores, ratings.judge).mean(axis=0)
    if len(np.unique(people)) < 2 or len(np.unique(judge)) < 2:
        return None
    covariance = np.cov(people, judge, aweights=ratings.weights)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def among_people(labels: Mapping[int, Ints], weights: Floats, classes: int, ordered: bool) -> list[PeoplePair]:
    """Kappa for each pair of annotators. `labels` is by their numbers, with NO_VERDICT where they gave none.

    Pairs that share under half as many items as the fullest pair are left out: someone who is called in
    only to break ties sees the hardest items, and disagrees with one of the others by construction.
    """
    given = {number: row != NO_VERDICT for number, row in labels.items()}
    shared = {(one, other): given[one] & given[other] for one, other in combinations(labels, 2)}
    fullest = max((int(both.sum()) for both in shared.values()), default=0)
    pairs = []
    for (one, other), both in shared.items():
        ratings = Ratings(labels[one], labels[other][None], weights, classes, ordered).only(both)
        if both.sum() * 2 >= fullest and (value := kappa(ratings)) is not None:
            pairs.append(PeoplePair(one, other, int(both.sum()), value))
    return pairs


_FEWEST_ITEMS = 20


def length_bias(scores: Floats, is_long: Mask, people: Ints, weights: Floats) -> Interval | None:
    """How much higher the judge scores long answers than short ones to which people gave the same label.

    Comparing within each label keeps apart a judge that likes length from long answers that are better.
    """
    if len(scores) < _FEWEST_ITEMS:
        return None
    _, group = np.unique(people, return_inverse=True)

    def centred(values: Floats) -> Floats:
        return np.asarray(values - (np.bincount(group, weights * values) / np.bincount(group, weights))[group])

    length, score = centred(is_long.astype(float)), centred(scores)
    spread = float(weights @ length**2)
    if spread < 1e-9:
        return None
    effect = float(weights @ (length * score)) / spread
    margin = Z95 * float(np.linalg.norm(weights * length * (score - effect * length))) / spread
    return Interval(effect, effect - margin, effect + margin)
