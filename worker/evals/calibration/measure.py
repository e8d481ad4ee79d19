"""Measures one judge against a gold set: kappa, agreement, biases and the disagreements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from judgecore.settings.judges import Escalate
from judgestats import agreement
from judgestats.agreement import NO_VERDICT, PeoplePair, Ratings, length_bias
from judgestats.escalation_thresholds import Advice, Tiers, advise
from judgestats.estimates import Interval, Mask
from worker.evals.calibration.gold import Gold, Scale
from worker.judging.escalation import reason_for_doubt
from worker.judging.evaluator import Evaluation, JudgeMode

UNFIT = "rework"
_MOST_ANNOTATORS = 12
# Past this share of unscored items, a kappa on the rest flatters the judge.
_TOLERATED_UNSCORED = 0.05


class Disagreement(NamedTuple):
    id: str
    human: str
    label: str | None
    confidence: float | None
    reasoning: str | None
    note: str


class PositionBias(NamedTuple):
    """`first_wins` leaves out ties. `kappa_both_orders` is the kappa of the verdict that combines both orders."""

    consistent: float
    first_wins: Interval | None
    kappa_both_orders: float | None


@dataclass(frozen=True)
class Measurement:
    """`kappa` is quadratically weighted for levels, and the mean of the two orders' for pairs.

    It is over the `n` items with a verdict; `kappa_at_worst` counts the `unscored` ones as wrong.
    `confusion` counts items by the person's label, then the judge's, and `weighted_confusion` has the share of
    the traffic that those items stand for, from which kappa is worked out.
    """

    judge: JudgeMode
    models: list[str]
    n: int
    unscored: int
    escalated: int
    kappa: Interval | None
    kappa_at_worst: float | None
    unweighted_kappa: float | None
    pearson: float | None
    agreement: float | None
    false_pass: Interval | None
    confusion: dict[str, dict[str, int]]
    weighted_confusion: dict[str, dict[str, float]]
    length_bias: Interval | None
    position: PositionBias | None
    disagreements: list[Disagreement]

    @property
    def trusted_kappa(self) -> float | None:
        """Returns the kappa from which `reading`, the rating in words, is taken."""
        if self.kappa and self.unscored <= _TOLERATED_UNSCORED * (self.n + self.unscored):
            return self.kappa.value
        return self.kappa_at_worst

    @property
    def reading(self) -> str | None:
        return None if self.trusted_kappa is None else reading_of(self.trusted_kappa)


def reading_of(kappa: float) -> str:
    shown = round(kappa, 3)
    return (
        UNFIT if shown < 0.4 else "rough signal" if shown < 0.6 else "fit for gates" if shown <= 0.8 else "near-human"
    )


def _indices(scale: Scale, rows: Sequence[Sequence[str | None]]) -> agreement.Ints:
    return np.array([[scale.labels.index(label) if label else NO_VERDICT for label in row] for row in rows], np.int64)


def ratings_of(gold: Gold, labels: Sequence[Sequence[str | None]]) -> Ratings:
    """`labels` has an entry for each item, with a label for each order."""
    people = _indices(gold.scale, [[item.human for item in gold.items]])[0]
    weights = np.array([item.weight for item in gold.items])
    return Ratings(people, _indices(gold.scale, labels).T, weights, len(gold.scale.labels), gold.scale.ordered)


def among_people(gold: Gold) -> list[PeoplePair]:
    numbers = sorted({number for item in gold.items for number in item.annotators})[:_MOST_ANNOTATORS]
    labels = _indices(gold.scale, [[item.annotators.get(number) for item in gold.items] for number in numbers])
    by_number, weights = dict(zip(numbers, labels, strict=True)), np.array([item.weight for item in gold.items])
    return agreement.among_people(by_number, weights, len(gold.scale.labels), gold.scale.ordered)


def measure(judge: JudgeMode, gold: Gold, results: Sequence[Evaluation]) -> Measurement:
    scale = gold.scale
    ratings = ratings_of(gold, [result.labels for result in results])
    answered = ratings.answered()
    combined = ratings_of(gold, [[result.judgment.label] for result in results])
    return Measurement(
        judge=judge,
        models=sorted({result.judgment.model for result in results if result.judgment.model}),
        n=len(answered.people),
        unscored=len(results) - len(answered.people),
        escalated=sum(result.escalation is not None for result in results),
        kappa=agreement.kappa_with_interval(answered),
        kappa_at_worst=agreement.kappa(ratings.at_worst()),
        unweighted_kappa=agreement.kappa(replace(answered, ordered=False)) if scale.ordered else None,
        pearson=agreement.pearson(answered, scale.scores) if scale.ordered else None,
        agreement=agreement.share_agreed(answered),
        false_pass=false_pass_share(answered, scale),
        confusion=confusion_counts(combined, scale),
        weighted_confusion=confusion_shares(combined, scale),
        length_bias=_length_bias(gold, ratings),
        position=_position(results, combined) if scale.passes is None else None,
        disagreements=_disagreements(gold, results),
    )


def confusion_counts(ratings: Ratings, scale: Scale) -> dict[str, dict[str, int]]:
    return _by_label(replace(ratings, weights=np.ones(len(ratings.people))).tables()[0].astype(int).tolist(), scale)


def confusion_shares(ratings: Ratings, scale: Scale) -> dict[str, dict[str, float]]:
    table = ratings.answered().tables()[0]
    return _by_label((table / (table.sum() or 1)).tolist(), scale)


def _by_label(table: list[list[Any]], scale: Scale) -> dict[str, dict[str, Any]]:
    """Leaves out the table's last row and column, which stand for no verdict."""
    rows = zip(scale.labels, table, strict=False)
    return {label: dict(zip(scale.labels, row, strict=False)) for label, row in rows}


def false_pass_share(answered: Ratings, scale: Scale) -> Interval | None:
    """Returns the share that the judge passed of the items that people failed."""
    if scale.passes is None:
        return None
    passes = np.array(scale.passes)
    failed = answered.only(~passes[answered.people])
    return agreement.share_of(passes[failed.judge[0]], failed.weights)


def _length_bias(gold: Gold, ratings: Ratings) -> Interval | None:
    """An answer is long if it is longer than the other of its pair, or else than the median answer."""
    lengths = np.array([len(item.transcript.answer.strip()) for item in gold.items])
    if gold.scale.passes is None:
        compared_with = np.array([len((item.output_b or "").strip()) for item in gold.items])
    else:
        compared_with = np.full(len(lengths), np.median(lengths) + 0.25)
    usable = np.all(ratings.judge != NO_VERDICT, axis=0) & (lengths != compared_with)
    kept = ratings.only(usable)
    scores = np.take(gold.scale.scores, kept.judge).mean(axis=0)
    return length_bias(scores, (lengths > compared_with)[usable], kept.people, kept.weights)


def _position(results: Sequence[Evaluation], combined: Ratings) -> PositionBias | None:
    orders = [result.labels for result in results if result.judgment.tier != "code" and None not in result.labels]
    if not orders:
        return None
    picked_first = np.array(
        [winner == first for winners in orders for winner, first in zip(winners, "ab", strict=True) if winner != "tie"],
        bool,
    )
    return PositionBias(
        consistent=sum(ab == ba for ab, ba in orders) / len(orders),
        first_wins=agreement.share_of(picked_first, np.ones(len(picked_first))),
        kappa_both_orders=agreement.kappa(combined.answered()),
    )


def _disagreements(gold: Gold, results: Sequence[Evaluation]) -> list[Disagreement]:
    """The most confident come first, since no escalation threshold will catch those."""
    found = [
        Disagreement(
            item.id, item.human, judgment.label, judgment.confidence, judgment.reasoning or judgment.error, item.note
        )
        for item, (judgment, _, _) in zip(gold.items, results, strict=True)
        if judgment.label != item.human
    ]
    return sorted(found, key=lambda disagreement: -(disagreement.confidence or 0))


_CANDIDATES = (0.0, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
_FEWEST_LABELS = 30


def threshold_advice(
    gold: Gold, cheap: Sequence[Evaluation], strong: Sequence[Evaluation], rule: Escalate
) -> Advice | None:
    if len(gold.items) < _FEWEST_LABELS:
        return None
    # Of thresholds that escalate the same items, the one in use is kept, or else the most cautious.
    distinct: dict[bytes, tuple[float, Mask]] = {}
    for threshold in (*_CANDIDATES, rule.confidence_below):
        candidate = rule.changed(confidence_below=threshold)
        escalated = np.array([reason_for_doubt(result.judgment, candidate) is not None for result in cheap])
        distinct[escalated.tobytes()] = threshold, escalated
    costs = [[result.judgment.cost_usd for result in tier] for tier in (cheap, strong)]
    tiers = Tiers(
        ratings_of(gold, [result.labels for result in cheap]),
        ratings_of(gold, [result.labels for result in strong]),
        None if any(None in tier for tier in costs) else np.array(costs),
    )
    return advise(tiers, dict(distinct.values()))
