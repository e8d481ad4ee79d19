import asyncio
import random
import time
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
from pydantic import ValidationError
from pytest import approx

from judgecore.settings.judges import Escalate
from judgecore.trace import Sample, Trace, Transcript
from judgecore.verdict import Escalation, Judgment
from tests.support import evals
from tests.support.verdict_history import DAY, NOW, judgment, store, verdict
from worker.judging.escalation import EscalationPolicy, expected_escalated_share
from worker.judging.sample_judge import SampleJudge
from worker.providers.client import ProviderClient

workspace = evals.workspace
FORMER_DEFAULTS = Escalate(bottom_share=0.1, audit_share=0.02)
BUSY = {NOW // DAY: 100_000}


def reasons(scores):
    policy = EscalationPolicy(FORMER_DEFAULTS)
    firsts = [Judgment("cheap", score=score, confidence=0.9) for score in scores]
    return [policy.choose(verdict(True, first=first, trace_id=str(n))).reason for n, first in enumerate(firsts)]


def reviews(count, passed, overturned, **fields):
    strong = [judgment(passed != (n < overturned), "strong") for n in range(count)]
    return [verdict(passed, escalation=Escalation.AUDIT, strong=each, **fields) for each in strong]


def probabilities(past, kinds, rule=None):
    """Returns the last review probability of each kind of verdict, in traffic that has them in equal parts."""
    policy = EscalationPolicy(rule or Escalate())
    policy.learn(past, BUSY)
    return [[policy.choose(kind).probability for kind in kinds] for _ in range(300)][-1]


@pytest.mark.parametrize("weights", [(0, 0, 1), (1, 0, 0), (3, 0, 97), (30, 0, 70), (5, 20, 75)])
def test_the_bottom_tenth_is_a_tenth_however_scores_tie(weights):
    found = Counter(reasons(random.Random(1).choices([0, 0.5, 1], weights, k=20_000)))
    assert found["bottom_share"] / 20_000 == approx(0.1, abs=0.007)
    assert found["audit"] / (20_000 - found["bottom_share"]) == approx(0.02, abs=0.004)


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
@pytest.mark.parametrize("rule", [Escalate(review_share=0), Escalate(bottom_share=0, audit_share=0)])
def test_doubt_escalates_for_certain(first, reason, rule):
    assert EscalationPolicy(rule).choose(verdict(True, first=first)) == (reason, 1 if reason else 0)


def test_reviews_go_where_verdicts_are_overturned_and_no_kind_goes_without():
    past = reviews(300, True, 150) + reviews(700, False, 0)
    passes, fails = probabilities(past, [verdict(True), verdict(False)])
    assert passes > 5 * fails and fails >= 0.05 / 4
    assert fmean([passes, fails]) == approx(0.05, rel=0.02)


def test_confidence_and_stratum_are_learned_too():
    sure = replace(judgment(True), confidence=0.99)
    past = reviews(200, True, 2, first=sure) + reviews(200, True, 40) + reviews(200, True, 120, stratum="vip")
    found = probabilities(past, [verdict(True, first=sure), verdict(True), verdict(True, stratum="vip")])
    assert found[0] < found[1] / 1.4 < found[2] / 1.4**2


def test_a_share_that_the_user_set_is_kept_whatever_was_learned():
    past, kinds = reviews(300, True, 150) + reviews(700, False, 0), [verdict(True), verdict(False)]
    assert probabilities(past, kinds, Escalate(audit_share=0.02)) == [0.02, 0.02]
    assert probabilities(past, kinds, Escalate(review_share=1)) == [1, 1]
    with pytest.raises(ValidationError, match="set only one"):
        Escalate(audit_share=0.02, review_share=0.1)


@pytest.mark.parametrize(("volume", "daily_reviews"), [(10, 5), (140, 20), (2000, 100)])
def test_a_quiet_rubric_still_gets_its_daily_reviews(volume, daily_reviews):
    policy = EscalationPolicy(Escalate())
    days = [[policy.choose(verdict(True, NOW + day * DAY)) for _ in range(volume)] for day in range(2)]
    assert sum(choice.probability for choice in days[1]) == approx(daily_reviews)
    assert expected_escalated_share(Escalate(), 0, volume) * volume == approx(daily_reviews)


def test_a_new_worker_learns_the_volume_and_the_overturns_from_what_others_stored(workspace):
    async def first_verdicts(live):
        async with ProviderClient(live.settings, live.database) as providers:
            judge, span = SampleJudge(live.database, live.settings, live.rubric, providers), verdict(True).span
            traces = [Trace(answer, 1, span, Transcript("Why?", answer)) for answer in ("right", "wrong")]
            return [await judge.first(Sample(trace, time.time(), "successes", 1), False) for trace in traces]

    with workspace.dataset_judge() as live:
        unlearned = asyncio.run(first_verdicts(live))
        same = {name: getattr(unlearned[0], name) for name in ("rubric_version", "judge_version")} | {"at": time.time()}
        store(live.database, reviews(250, True, 125, **same), reviews(250, False, 0, **same))
        passed, failed = asyncio.run(first_verdicts(live))
    assert [each.review_probability for each in unlearned] == [0.5, 0.5]
    assert passed.review_probability == approx(0.05) and failed.review_probability < 0.025
