import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from judgestats.agreement import (
    NO_VERDICT,
    Ratings,
    among_people,
    kappa,
    kappa_of_tables,
    kappa_with_interval,
    length_bias,
    pearson,
)
from judgestats.escalation_thresholds import Tiers, advise
from tests.support.replay import recorded


def rated(people, judge, classes=2, ordered=False, weights=None):
    weights = np.ones(len(people)) if weights is None else np.array(weights, float)
    return Ratings(np.array(people), np.atleast_2d(judge), weights, classes, ordered)


def noisy(random, people, accuracy):
    return np.where(random.random(len(people)) < accuracy, people, 1 - people)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3), st.integers(-1, 3), st.floats(0.1, 50)), max_size=30),
    st.booleans(),
)
def test_the_quick_kappa_is_scikit_learns(items, ordered):
    people, one, other, weights = zip(*items, (0, 0, 1, 1), (3, 3, 3, 1), strict=True)
    ratings = rated(people, [one, other], 4, ordered, weights)
    assert kappa_of_tables(ratings.tables(), ordered) == pytest.approx(kappa(ratings), abs=1e-9)


def test_a_weight_counts_as_that_many_copies():
    weighted = rated([0, 0, 1, 1], [0, 1, 1, 0], weights=[2, 1, 5, 1])
    assert kappa(weighted) == pytest.approx(kappa(rated([0, 0, 0, *[1] * 6], [0, 0, 1, *[1] * 5, 0])))


def test_there_is_no_kappa_when_people_used_one_label():
    assert kappa_with_interval(rated([1, 1, 1], [1, 0, 1])) is None


def test_perfect_agreement_on_ten_items_is_not_certainty():
    value, low, high = kappa_with_interval(rated([0, 1] * 5, [0, 1] * 5))
    assert (value, high) == (1, 1)
    assert low < 0.7


def test_the_interval_covers_the_true_kappa():
    random = np.random.default_rng(3)
    covered = []
    for _ in range(60):
        people = random.integers(0, 2, 150)
        _, low, high = kappa_with_interval(rated(people, noisy(random, people, 0.85)))
        covered.append(low <= 0.7 <= high)
        assert high - low < 0.32
    assert np.mean(covered) >= 0.9


def test_a_missing_verdict_is_at_worst_the_furthest_label():
    assert rated([0, 1, 3, 4], [NO_VERDICT] * 4, 5).at_worst().judge.tolist() == [[4, 4, 0, 0]]


def test_pearson_uses_the_levels_scores():
    people, judge, scores = [0, 1, 2, 2, 1], [0, 2, 2, 1, 1], [0, 0.2, 1]
    expected = np.corrcoef(np.take(scores, people), np.take(scores, judge))[0, 1]
    assert pearson(rated(people, judge, 3), scores) == pytest.approx(expected)


def test_pandalms_annotators_agree_as_published(shared_data):
    rows = recorded(shared_data, "pairwise_pandalm")
    labels = np.array([[["a", "b", "tie"].index(label) for label in row["annotators"]] for row in rows]).T
    pairs = among_people(dict(enumerate(labels)), np.ones(len(rows)), 3, False)
    assert [pair.kappa for pair in pairs] == pytest.approx([0.852, 0.879, 0.862], abs=0.001)


def test_long_answers_that_are_really_better_are_no_length_bias():
    random = np.random.default_rng(0)
    is_long = random.random(2000) < 0.5
    people = (random.random(2000) < np.where(is_long, 0.9, 0.3)).astype(int)
    fair = noisy(random, people, 0.8).astype(float)
    _, low, high = length_bias(fair, is_long, people, np.ones(2000))
    assert low < 0 < high
    swayed = np.where(is_long & (random.random(2000) < 0.5), 1.0, fair)
    assert length_bias(swayed, is_long, people, np.ones(2000)).low > 0.1


def advice_for(confidence_of, strong_price=20):
    random = np.random.default_rng(0)
    people = random.integers(0, 2, 600)
    cheap = noisy(random, people, 0.8)
    confidence = confidence_of(cheap == people, random)
    tiers = Tiers(rated(people, cheap), rated(people, people), np.outer([1, strong_price], np.ones(600)))
    return advise(tiers, {threshold: confidence < threshold for threshold in (0, 0.7, 0.9, 1)})


def test_the_cheapest_threshold_that_catches_the_errors_is_advised():
    advice = advice_for(lambda right, random: np.where(right, random.uniform(0.7, 0.99, 600), 0.6))
    assert advice.threshold == 0.7
    assert advice.held_out.kappa == 1
    assert advice.held_out.cost == pytest.approx(0.05 + advice.held_out.escalated)


def test_no_threshold_is_advised_when_confidence_says_nothing():
    advice = advice_for(lambda right, random: random.uniform(0.5, 0.99, 600))
    assert advice.threshold is None
    assert advice.held_out == (1, 1, 1)


def test_no_threshold_is_advised_when_the_strong_tier_alone_is_cheaper():
    assert advice_for(lambda right, random: np.where(right, 0.99, 0.6), strong_price=1).threshold is None
