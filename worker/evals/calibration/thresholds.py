"""Replays the escalation rule over a gold set at other thresholds."""

from collections.abc import Sequence

import numpy as np

from judgecore.settings.judges import Escalate
from judgestats.escalation_thresholds import Advice, Tiers, advise
from judgestats.estimates import Mask
from worker.evals.calibration.gold import Gold
from worker.evals.calibration.measure import ratings_of
from worker.judging.escalation import reason_for_doubt
from worker.judging.evaluator import Evaluation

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
