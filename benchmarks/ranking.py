"""Measures how often `rank` orders simulated variants rightly, and how often its intervals cover the truth.

An answer's quality is its variant's plus noise, and is the same in every pair of a request. The judge adds noise of
its own in each order, favours the first answer, and sometimes answers at random, so it does not follow the model.
"""

import sys
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from judgestats.ranking import fit_bradley_terry, play_tournament


@dataclass(frozen=True)
class Contest:
    qualities: tuple[float, ...]
    requests: int
    position_bias: float = 0.3
    random_share: float = 0.05

    def answers(self, random, requests):
        return np.array(self.qualities) + random.normal(size=(requests, len(self.qualities)))

    def points(self, random, lead):
        def first_wins(margin):
            by_merit = margin + self.position_bias + random.normal(0, 0.5, len(lead)) > 0
            return np.where(random.random(len(lead)) < self.random_share, random.random(len(lead)) < 0.5, by_merit)

        return (1.0 + first_wins(lead) - first_wins(-lead)) / 2

    def true_scores(self):
        """Judges every pair on 100,000 requests."""
        random, scores = np.random.default_rng(0), np.zeros(len(self.qualities))
        answers = self.answers(random, 100_000)
        for a, b in combinations(range(len(scores)), 2):
            won = self.points(random, answers[:, a] - answers[:, b]).mean()
            scores[[a, b]] += won, 1 - won
        return scores / (len(scores) - 1)

    def play(self, seed):
        random, variants = np.random.default_rng([1, seed]), len(self.qualities)
        answers = self.answers(random, self.requests)

        def judge(drawn):
            leads = np.array([answers[each.request, each.a] - answers[each.request, each.b] for each in drawn])
            return [each._replace(points=won) for each, won in zip(drawn, self.points(random, leads), strict=True)]

        matches = play_tournament([range(variants)] * self.requests, variants, judge, seed)
        return fit_bradley_terry(matches, variants), len(matches) / self.requests / comb(variants, 2)


def measure(contest, seeds):
    """Returns the shares of pairs judged, of runs in order, of intervals that cover, and of runs with a false lead."""
    truth, qualities = contest.true_scores(), np.array(contest.qualities)
    is_better = qualities[:, None] > qualities
    runs = []
    for fit, share in map(contest.play, range(seeds)):
        intervals = map(fit.interval, range(len(truth)))
        covered = np.mean([low <= true <= high for true, (_, low, high) in zip(truth, intervals, strict=True)])
        in_order = (fit.scores[:, None] > fit.scores)[is_better].all()
        runs.append((share, in_order, covered, (fit.beats() & ~is_better).any()))
    return dict(zip(("pairs", "in_order", "covered", "false_lead"), np.mean(runs, axis=0), strict=True))


SPACED = tuple(0.5 * step for step in range(8))
CONTESTS = {
    "8 variants, 100 requests": Contest(SPACED, 100),
    "8 variants, 30 requests": Contest(SPACED, 30),
    "8 variants, 5 requests": Contest(SPACED, 5),
    "8 variants, strong position bias": Contest(SPACED, 100, position_bias=1.5),
    "8 equal variants": Contest((0,) * 8, 100),
    "1 of 4 wins everything": Contest((0, 0.5, 1, 20), 30, random_share=0),
    "2 variants, 30 requests": Contest((0, 0.5), 30),
}

if __name__ == "__main__":
    for name, each in CONTESTS.items():
        figures = measure(each, int(sys.argv[1]) if sys.argv[1:] else 300)
        print(f"{name:34}", *(f"{key} {value:.1%}" for key, value in figures.items()), sep="  ", flush=True)
