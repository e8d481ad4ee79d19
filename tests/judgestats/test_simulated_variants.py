"""The quick form of benchmarks/variants.py."""

import numpy as np
from pytest import approx

from benchmarks.variants import EQUAL_CASES, equal_cells, equal_month, extra_verdicts, hours_until_alerted
from judgestats.variants import joint_size, standardise


def test_equal_variants_with_another_mix_are_seldom_called_different():
    case = EQUAL_CASES["another mix of features and hours"]
    assert sum(equal_month(seed, case, days=7, every_hours=6)[0] for seed in range(40)) <= 2


def test_the_difference_is_unbiased_and_at_least_as_precise_as_its_size_says():
    for name in "another mix, 1,000 traces a day", "conversations of 4 turns that agree":
        pairs = [standardise(equal_cells(np.random.default_rng(seed), EQUAL_CASES[name], 5)) for seed in range(200)]
        z = [(a.rate - b.rate) * (joint_size(a, b) / (b.rate * (1 - b.rate))) ** 0.5 for a, b in pairs]
        assert np.mean(z) == approx(0, abs=0.2)
        assert 0.7 < np.std(z) < 1.05


def test_a_canary_that_is_15_points_worse_is_alerted_within_a_day():
    assert all(hours_until_alerted(seed) <= 24 for seed in range(3))


def test_daily_releases_cost_nothing_more_and_a_canary_no_more_than_its_baseline():
    assert extra_verdicts(300, every_days=1, canary_hours=0) == 0
    assert 0.05 < extra_verdicts(300, every_days=7, canary_hours=24) < 1 / 7
