"""The quick form of benchmarks/review.py. With so few windows the bounds are looser than the targets held there."""

import pytest
from numpy.random import default_rng

from benchmarks import review
from benchmarks.support.review_traffic import run
from judgecore.settings.judges import Escalate


@pytest.mark.parametrize("judge", review.SIMULATED)
def test_intervals_cover_the_strong_judges_rate(judge):
    result = run(default_rng(1), review.SIMULATED[judge], Escalate(), 200, 200)
    for options in {}, {"by_segment": True}, {"outage": 0.5, "verdicts": 400}:
        quality = review.measure(result, 28 * 200, **{"verdicts": 200} | options)
        assert 0.92 <= quality.coverage <= 0.99 and abs(quality.bias) < 0.02, options


def test_a_lenient_judge_gets_half_the_width_and_three_times_the_corrections_per_review():
    gain = review.gain(review.SIMULATED["lenient"], days=10)
    assert gain.width <= 0.5 and gain.put_right_by_review >= 3 and gain.strong_calls < 0.7


def test_nq301_keeps_the_strong_judges_kappa(shared_data):
    kept, escalated = review.kappa_kept(shared_data, Escalate(), rounds=3)
    assert kept >= 0.95 and escalated < 0.2
