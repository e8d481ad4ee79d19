"""Simulates, with no model, how often `rubrics tune` reports a gain. The split and the test are the product's own.

Each case has eight yes-or-no features. The proposer always proposes: of all rules of the form "with this feature, give
this label", it takes the best on its half. The judge follows the rule, and gives the other verdict 3% of the time.
"""

import json
from itertools import product

import numpy as np

from judgecore.trace import JudgedSpan, Sample, Trace, Transcript
from judgecore.verdict import Judgment
from judgestats.paired import halves, paired_change
from rubrics.loader import load_rubric
from worker.evals.drafts.label_agreement import agreement_change
from worker.evals.drafts.subjects import StoredSubject

RUBRIC = load_rubric("task_success")
FEATURES, SLIPS = 8, 0.03
SCENARIOS = {
    "coin tosses": lambda rng, features, verdicts: rng.random(len(verdicts)) < 0.5,
    "random labels, 85% pass": lambda rng, features, verdicts: rng.random(len(verdicts)) < 0.85,
    "a right judge, and people who slip 20% of the time": lambda rng, features, verdicts: flipped(rng, verdicts, 0.2),
    "a house rule, and people who slip 5% of the time": lambda rng, features, verdicts: flipped(
        rng, verdicts & ~features[0], 0.05
    ),
}


def flipped(rng, passes, share):
    return passes ^ (rng.random(len(passes)) < share)


def reports_a_gain(rng, scenario, size, weights):
    features, verdicts = rng.random((FEATURES, size)) < 0.4, rng.random(size) < 0.7
    people, before = SCENARIOS[scenario](rng, features, verdicts), flipped(rng, verdicts, SLIPS)
    weights, groups = rng.choice(weights, size), list(range(size))
    sides = np.array(halves(groups, list(before != people)))
    rules = list(product([*features, *~features], (False, True)))
    after = verdicts.copy()
    for seen in sides == 0, sides == 1:
        where, label = max(rules, key=lambda rule: (np.where(*rule, before) == people)[seen].sum())
        after[where & ~seen] = label
    after = flipped(rng, after, SLIPS)
    # The full test is slow because of its bootstrap, and cannot pass unless this part of it does.
    if paired_change((after == people) * 1.0 - (before == people), weights, groups).low <= 0:
        return False
    names = np.array(list(RUBRIC.grades))
    samples = (Sample(Trace(str(n), 1, JudgedSpan("", 0, 0), Transcript()), 0, "", 1) for n in groups)
    subjects = [StoredSubject(s, None, names[int(p)], "", w) for s, p, w in zip(samples, people, weights, strict=True)]
    old, new = (
        {str(n): Judgment("cheap", label=names[int(v)]) for n, v in enumerate(each)} for each in (before, after)
    )
    return agreement_change(subjects, RUBRIC, old, RUBRIC, new).is_gain


def share_of_gains(scenario, runs, size=50, weights=(1.0,)):
    rng = np.random.default_rng(0)
    return sum(reports_a_gain(rng, scenario, size, weights) for _ in range(runs)) / runs


if __name__ == "__main__":
    for scenario, weights in product(SCENARIOS, [(1.0,), (1.0, 10.0)]):
        share = share_of_gains(scenario, 1000, weights=weights)
        print(json.dumps({"labels": scenario, "weights": weights, "gain_reported": share}), flush=True)
