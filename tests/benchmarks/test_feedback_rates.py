from benchmarks.feedback_rates import TRUE_RATE, simulate


def test_thumbs_downs_on_failures_leave_the_weighted_rate_unbiased():
    outcome = simulate(traces=300, runs=15, is_thinned=True)
    assert abs(outcome.bias) < 0.04
    assert outcome.coverage >= 0.8
    assert outcome.unweighted < TRUE_RATE - 0.2
