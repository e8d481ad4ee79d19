import pytest

from benchmarks.conversation_rates import SCENARIOS, simulate


def test_the_weighted_rate_is_unbiased_when_failures_lengthen_and_resume_conversations_under_thinning():
    figures = simulate(list(SCENARIOS.values())[-1], conversations=500, runs=40)
    assert figures["bias"] == pytest.approx(0, abs=0.015)
    assert figures["covered"] >= 0.85
