"""Finds the cheapest escalation threshold that keeps the strong tier's agreement with people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from judgestats.agreement import NO_VERDICT, Ratings, kappa_of_tables
from judgestats.estimates import Floats, Mask

KEPT = 0.95
_FOLDS = 5
_REPEATS = 10


class ThresholdResult(NamedTuple):
    """`cost` is a share of what the strong tier alone would cost, or None where prices are unknown."""

    kappa: float
    escalated: float
    cost: float | None


class Advice(NamedTuple):
    """`threshold` is None when only the strong tier alone will do. `held_out` is what choosing a threshold
    this way achieved on items that had no part in the choice."""

    table: dict[float, ThresholdResult]
    threshold: float | None
    held_out: ThresholdResult


@dataclass(frozen=True)
class Tiers:
    """Both tiers' ratings of the same items. `costs` has the cheap tier's row, then the strong tier's."""

    cheap: Ratings
    strong: Ratings
    costs: Floats | None

    def outcome(self, escalated: Mask, among: Mask, asked_cheap: Mask | bool = True) -> ThresholdResult:
        cascade = replace(self.cheap, judge=np.where(escalated, self.strong.judge, self.cheap.judge))
        scored = cascade.only(among & np.any(cascade.judge != NO_VERDICT, axis=0))
        weights = cascade.weights * among
        cost = None
        if self.costs is not None and (strong_alone := weights @ self.costs[1]) > 0:
            cost = float(weights @ (self.costs[0] * asked_cheap + self.costs[1] * escalated) / strong_alone)
        kappa = float(kappa_of_tables(scored.tables(), scored.ordered))
        return ThresholdResult(kappa, float(np.average(escalated, weights=weights)), cost)


def advise(tiers: Tiers, escalated_at: Mapping[float, Mask]) -> Advice:
    """`escalated_at` says which items each candidate threshold sends to the strong tier."""
    items = len(tiers.cheap.people)
    everything = np.ones(items, bool)
    random = np.random.default_rng(0)
    repeats = []
    for _ in range(_REPEATS):
        fold = random.permutation(items) % _FOLDS
        escalated, asked_cheap = everything.copy(), everything.copy()
        for held in (fold == number for number in range(_FOLDS)):
            if (threshold := _cheapest(tiers, escalated_at, ~held)) is None:
                asked_cheap[held] = False
            else:
                escalated[held] = escalated_at[threshold][held]
        repeats.append(tiers.outcome(escalated, everything, asked_cheap))
    kappas, shares, costs = zip(*repeats, strict=True)
    return Advice(
        table={threshold: tiers.outcome(mask, everything) for threshold, mask in sorted(escalated_at.items())},
        threshold=_cheapest(tiers, escalated_at, everything),
        held_out=ThresholdResult(
            float(np.mean(kappas)), float(np.mean(shares)), None if None in costs else float(np.mean(costs))
        ),
    )


def _cheapest(tiers: Tiers, escalated_at: Mapping[float, Mask], among: Mask) -> float | None:
    """Goes down from the highest threshold to the first that loses too much kappa, so none is picked by luck."""
    strong = tiers.outcome(np.ones_like(among), among).kappa
    chosen, cost = None, 1.0
    for threshold in sorted(escalated_at, reverse=True):
        outcome = tiers.outcome(escalated_at[threshold], among)
        if outcome.kappa < strong - (1 - KEPT) * abs(strong):
            break
        chosen, cost = threshold, outcome.escalated if outcome.cost is None else outcome.cost
    return chosen if cost < 1 else None
