"""Cheap and strong judges, simulated or recorded, whose verdicts go through the real escalation policy and tally."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from judgecore.settings.judges import Escalate
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES
from judgecore.tally import Tally, tally
from judgecore.times import DAY
from judgecore.trace import JudgedSpan
from judgecore.verdict import Judgment, Verdict
from judgestats.estimates import Floats
from tests.support.replay import recorded
from worker.judging.escalation import WINDOW, EscalationPolicy

SEGMENTS = 3
# Verdicts are summed in blocks of this many, which is the smallest window that is measured.
BLOCK = 200
# The defaults of the first release, whose verdicts had no review probability.
FORMER_RULE = Escalate(bottom_share=0.1, audit_share=0.02)
_SPAN = JudgedSpan("", 0, 0)
_SAMPLED = {SUCCESSES: 0.1, FAILED_TOOLS: 1.0}
STRONG = {passed: Judgment("strong", score=float(passed), passed=passed) for passed in (True, False)}


class JudgedKind(NamedTuple):
    """A kind of trace, what each judge says of it, and how common it is in the traffic."""

    first: Judgment
    strong_passes: bool
    segment: int
    stratum: str = SUCCESSES
    frequency: float = 1


class ReviewRun(NamedTuple):
    """Each array is blocks by segments by fields. `in_outage` holds the sums while the strong tier has not answered.

    The fields of `truth` are the traffic that the strong judge would pass, and all the traffic.
    """

    sums: Floats
    in_outage: Floats
    truth: Floats
    strong_calls: int
    put_right: int


def simulated(pass_rate: float, false_pass: float, false_fail: float) -> list[JudgedKind]:
    """The segments differ in quality and in how often the cheap judge errs. Its confidence is only a weak guide."""
    kinds = []
    segments = [(0.5, 1.0, 0.8), (0.3, 0.7, 1.0), (0.2, 1.45, 1.5)]
    strata = [(SUCCESSES, 0.96, 1), (FAILED_TOOLS, 0.04, 5)]
    confidences = [(0.6, 0.02, 0.1), (0.8, 0.18, 0.4), (0.97, 0.8, 0.5)]
    for (segment, (share, worse, errs)), (stratum, part, times), good, wrong in product(
        enumerate(segments), strata, (True, False), (True, False)
    ):
        odds_of_failing = (1 - pass_rate) / pass_rate * worse * times
        error = errs * (false_fail if good else false_pass)
        frequency = share * part * (1 if good else odds_of_failing) / (1 + odds_of_failing)
        frequency *= error if wrong else 1 - error
        for confidence, *if_right_or_wrong in confidences:
            first = _cheap(good != wrong, confidence)
            kinds.append(JudgedKind(first, good, segment, stratum, frequency * if_right_or_wrong[wrong]))
    return kinds


def nq301_rows(data: Path) -> list[dict[str, Any]]:
    return [row for row in recorded(data, "pointwise_nq301") if None not in row["recorded"].values()]


def nq301(data: Path, cheap: str) -> list[JudgedKind]:
    """GPT-4 is the strong judge, and the question's first word is the segment."""
    kinds = []
    for row in nq301_rows(data):
        said, segment = row["recorded"][cheap], {"who": 0, "when": 1}.get(row["input"].split()[0], 2)
        kinds.append(JudgedKind(_cheap(said > 0.5, max(said, 1 - said)), bool(row["recorded"]["gpt-4"]), segment))
    return kinds


def hanna(data: Path, cheap: str) -> list[JudgedKind]:
    """ChatGPT is the strong judge, a story passes from 3 of 5, and the segments are groups of the story's writers."""
    rows = recorded(data, "pointwise_hanna_scores")
    writers = sorted({row["system"] for row in rows})
    return [
        JudgedKind(
            _cheap(row["recorded"][cheap] >= 3, None),
            row["recorded"]["chatgpt"] >= 3,
            writers.index(row["system"]) % SEGMENTS,
        )
        for row in rows
    ]


def run(
    random: Generator, kinds: Sequence[JudgedKind], rule: Escalate, verdicts_a_day: int, days: int, swing: float = 0.2
) -> ReviewRun:
    """`swing` is the standard deviation from day to day of the log odds of a bad trace."""
    policy, salt = EscalationPolicy(rule), random.random()
    strong_verdicts: deque[Verdict] = deque(maxlen=WINDOW)
    blocks_a_day = verdicts_a_day // BLOCK
    sums, in_outage = np.zeros((2, days * blocks_a_day, SEGMENTS, len(Tally._fields)))
    truth = np.zeros((days * blocks_a_day, SEGMENTS, 2))
    usual, good, sampled = np.array([(each.frequency, each.strong_passes, _SAMPLED[each.stratum]) for each in kinds]).T
    in_segment = np.eye(SEGMENTS)[[each.segment for each in kinds]]
    strong_calls = put_right = 0
    for day in range(days):
        traffic = usual * np.where(good, 1, random.lognormal(0, swing))
        chances = traffic * sampled / (traffic @ sampled)
        policy.learn(strong_verdicts, {})
        for block in range(day * blocks_a_day, (day + 1) * blocks_a_day):
            drawn = random.choice(len(kinds), BLOCK, p=chances)
            truth[block] = in_segment.T @ np.stack([chances / sampled * good, chances / sampled], axis=1)
            finished, waiting = [], []
            for number, kind in enumerate(kinds[place] for place in drawn):
                verdict = cheap_verdict(policy, kind, f"{salt}/{block}/{number}", day * DAY)
                if rule == FORMER_RULE:
                    verdict = replace(verdict, review_probability=None)
                waiting.append(tally(verdict))
                if verdict.escalation:
                    strong_verdicts.append(verdict := replace(verdict, strong=STRONG[kind.strong_passes]))
                    strong_calls += 1
                    put_right += kind.strong_passes != kind.first.passed
                finished.append(tally(verdict) if verdict.escalation else waiting[-1])
            sums[block], in_outage[block] = in_segment[drawn].T @ np.array([finished, waiting], dtype=float)
    return ReviewRun(sums, in_outage, truth, strong_calls, put_right)


def cheap_verdict(policy: EscalationPolicy, kind: JudgedKind, trace_id: str, at: float) -> Verdict:
    fields = (trace_id, _SPAN, "r", "v", "j", at, at, kind.stratum, _SAMPLED[kind.stratum], kind.first)
    reason, probability = policy.choose(Verdict(*fields))
    return Verdict(*fields, reason, review_probability=probability)


def _cheap(passed: bool, confidence: float | None) -> Judgment:
    return Judgment("cheap", None, "pass" if passed else "fail", float(passed), passed, confidence=confidence)
