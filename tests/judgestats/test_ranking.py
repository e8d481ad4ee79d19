import csv
from collections import Counter

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.ranking import CONTESTS, measure
from judgestats.ranking import Match, draw_pairs, fit_bradley_terry


def test_the_fit_agrees_with_logistic_regression_on_real_votes(shared_data):
    votes = list(csv.DictReader((shared_data / "labels/votes_llmfao.csv").read_text().splitlines()))
    names = sorted({vote[side] for vote in votes for side in ("left", "right")})
    points = {"left": 1, "tie": 0.5, "right": 0}
    matches = [
        Match(int(vote["prompt"]), names.index(vote["left"]), names.index(vote["right"]), points[vote["winner"]])
        for vote in votes
    ]
    _, left, right, won, _ = map(np.array, zip(*matches, strict=True))
    design = np.eye(len(names))[left] - np.eye(len(names))[right]
    model = LogisticRegression(C=1e8, fit_intercept=False, tol=1e-10, max_iter=1000)
    model.fit(np.vstack([design, design]), np.repeat([1, 0], len(votes)), sample_weight=np.concatenate([won, 1 - won]))
    expected = model.coef_[0] - model.coef_[0].mean()
    assert (len(votes), len(names)) == (8931, 59)
    assert fit_bradley_terry(matches, len(names)).strengths == pytest.approx(expected, abs=1e-3)


def test_pairs_are_drawn_as_often_as_their_probabilities_say():
    random = np.random.default_rng(0)
    priorities = np.ones((6, 6))
    priorities[1, 2], priorities[3, 5] = 50, 3
    draws = [draw_pairs([1, 2, 3, 5], 3, priorities, random) for _ in range(2000)]
    counts = Counter(pair for drawn in draws for pair in drawn)
    assert ({len(set(drawn)) for drawn in draws}, len(counts), counts[1, 2, 1.0]) == ({3}, 6, 2000)
    assert all(count / 2000 == pytest.approx(chance, abs=0.04) for (_, _, chance), count in counts.items())


def test_eight_variants_are_ordered_with_under_half_of_the_pairs():
    figures = measure(CONTESTS["8 variants, 100 requests"], seeds=25)
    assert figures["pairs"] < 0.5
    assert figures["in_order"] >= 0.85
    assert 0.92 <= figures["covered"] <= 0.99
    assert not figures["false_lead"]


def test_many_results_on_one_request_prove_nothing():
    fit = fit_bradley_terry([Match(0, 0, 1, 1)] * 50, 2)
    assert (fit.interval(0)[1:], fit.beats().any()) == ((0, 1), False)
