import random
from collections import Counter

import pytest

from judgecore.settings.judges import Escalate
from judgecore.verdict import Judgment
from worker.judging.escalation import RecentScores, escalation_for


def reasons(scores):
    recent = RecentScores()
    return [
        escalation_for(Judgment("cheap", score=score, confidence=0.9), Escalate(), recent, str(key))
        for key, score in enumerate(scores)
    ]


@pytest.mark.parametrize("weights", [(0, 0, 1), (1, 0, 0), (3, 0, 97), (30, 0, 70), (5, 20, 75)])
def test_the_bottom_tenth_is_a_tenth_however_scores_tie(weights):
    found = Counter(reasons(random.Random(1).choices([0, 0.5, 1], weights, k=20_000)))
    assert found["bottom_share"] / 20_000 == pytest.approx(0.1, abs=0.007)
    assert found["audit"] / (20_000 - found["bottom_share"]) == pytest.approx(0.02, abs=0.004)


def test_the_bottom_tenth_takes_the_lowest_scores_first():
    scores = random.Random(1).choices([0, 0.5, 1], (5, 20, 75), k=5000)
    taken = Counter(zip(scores[500:], (reason == "bottom_share" for reason in reasons(scores)[500:]), strict=True))
    assert taken[0, False] == taken[1, True] == 0


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (Judgment("cheap", score=1, confidence=0.69), "low_confidence"),
        (Judgment("cheap", score=1, confidence=0.7), None),
        (Judgment("cheap", error="refusal: no"), "unusable_reply"),
        (Judgment("cheap", score=0.5, confidence=1, flags=("orders_disagree",)), "orders_disagree"),
        (Judgment("code", error="truncated: cut"), None),
    ],
)
def test_doubt_escalates(first, reason):
    assert escalation_for(first, Escalate(bottom_share=0, audit_share=0), RecentScores(), "key") == reason
