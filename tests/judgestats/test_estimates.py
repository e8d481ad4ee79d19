from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import binomtest

from judgestats.estimates import Sums, corrected, weighted_mean, wilson


def sums_of(pairs):
    return Sums(*(sum(w**a * y**b for w, y in pairs) for a, b in [(1, 0), (2, 0), (1, 1), (2, 1), (2, 2)]))


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))), st.sampled_from([1, 10]))
def test_equal_weights_give_wilsons_interval(counts, weight):
    passes, total = counts
    expected = binomtest(passes, total).proportion_ci(method="wilson")
    found = weighted_mean(sums_of([(weight, number < passes) for number in range(total)]))
    assert (found.low, found.high) == approx(expected, abs=1e-6)


@given(st.lists(st.tuples(st.floats(1, 1e4), st.floats(0, 1)), min_size=1), st.floats(-1, 1), st.integers(1, 500))
def test_an_interval_holds_its_estimate_and_has_width(pairs, shift, checks):
    plain = weighted_mean(sums_of(pairs))
    assert 0 <= plain.low <= plain.value <= plain.high <= 1 and plain.low < plain.high
    value, low, high = corrected(plain, shift, abs(shift), checks)
    assert 0 <= low <= value <= high <= 1


def test_a_few_heavy_passes_do_not_borrow_certainty_from_many_light_verdicts():
    found = weighted_mean(sums_of([(1000, 1)] * 5 + [(1, 0), (1, 1)] * 100))
    assert found.low == approx(wilson(1, 5).low, abs=0.05)
