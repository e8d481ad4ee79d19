import numpy as np
import pytest
from scipy.stats import binomtest, norm

from judgestats.counts import WeightedCount, beyond_chance, z_of_change


@pytest.mark.parametrize(("before", "after"), [(10, 25), (40, 20), (3, 14)])
def test_the_score_is_close_to_that_of_the_exact_test_whatever_an_event_weighs(before, after):
    exact = norm.isf(binomtest(after, before + after).pvalue / 2) * np.sign(after - before)
    z = z_of_change(WeightedCount(before * 10, 5000, 10), WeightedCount(after, 500, 1))
    assert z == pytest.approx(z_of_change(WeightedCount(before, 1, 1), WeightedCount(after, 1, 1)))
    assert z == pytest.approx(exact, abs=0.35)


def test_among_many_unchanged_modes_one_is_called_changed_in_at_most_one_week_in_twenty():
    rng, means, wrong = np.random.default_rng(1), np.geomspace(2, 300, 15), 0
    for _ in range(1000):
        pairs = zip(rng.poisson(means), rng.poisson(means / 4), strict=True)
        scores = [z_of_change(WeightedCount(a, 1000, 1), WeightedCount(4 * b, 1000, 4)) for a, b in pairs]
        wrong += bool(beyond_chance(dict(enumerate(scores))))
    assert 10 <= wrong <= 60
