"""Measures the strong tier's review, and the pass rate that rests on it, with simulated and recorded judges.

    python -m benchmarks.review [coverage] [efficiency] [kappa]

Exits with status 1 if a target is missed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng
from sklearn.metrics import cohen_kappa_score

from benchmarks.drift import Row, run_parts
from benchmarks.support.review_traffic import (
    BLOCK,
    FORMER_RULE,
    SEGMENTS,
    STRONG,
    JudgedKind,
    ReviewRun,
    cheap_verdict,
    hanna,
    nq301,
    nq301_rows,
    run,
    simulated,
)
from judgecore.settings.judges import Escalate
from judgecore.tally import Tally
from judgecore.verdict import Verdict
from worker.judging.escalation import EscalationPolicy
from worker.reporting.rate_estimates import pass_rate

DATA = Path(__file__).parents[2] / "shared" / "data"
HISTORY_DAYS = 28
SEED = 5
# The lenient judge is like the one measured on AgentProcessBench, which passes 66% where the strong judge passes 41%.
SIMULATED = {
    "lenient": simulated(pass_rate=0.42, false_pass=0.42, false_fail=0.06),
    "harsh": simulated(pass_rate=0.85, false_pass=0.05, false_fail=0.25),
    "good": simulated(pass_rate=0.88, false_pass=0.15, false_fail=0.02),
}


class IntervalQuality(NamedTuple):
    coverage: float
    width: float
    bias: float


class Gain(NamedTuple):
    """Each compares the default review with the former rule. `width` is for the same number of strong calls.

    `put_right` is per strong call, and `put_right_by_review` leaves out the calls made in doubt, which both rules make.
    """

    width: float
    put_right: float
    put_right_by_review: float
    strong_calls: float


def all_judges() -> dict[str, list[JudgedKind]]:
    return SIMULATED | {
        "lenient, recorded": hanna(DATA, "llama-13b"),
        "harsh, recorded": nq301(DATA, "bem"),
        "good, recorded": nq301(DATA, "text-davinci-003"),
    }


def measure(
    result: ReviewRun, history: int, verdicts: int, by_segment: bool = False, outage: float = 0
) -> IntervalQuality:
    """Cuts the run into windows of about `verdicts`, which may borrow from the last `history` verdicts.

    The strong tier is out for the last `outage` of each window.
    """
    found = []
    for series in [[each] for each in range(SEGMENTS)] if by_segment else [list(range(SEGMENTS))]:
        # A segment has only a part of the verdicts, so its windows are longer.
        length = round(verdicts / BLOCK * result.sums[:, :, 0].sum() / result.sums[:, series, 0].sum())
        for end in range(length, len(result.sums) + 1, max(length // 4, 1)):
            start, out = end - length, end - round(outage * length)
            own = result.sums[start:out].sum(axis=0) + result.in_outage[out:end].sum(axis=0)
            usual = own + result.sums[max(end - history // BLOCK, 0) : start].sum(axis=0)
            windows = [own[series], usual[series], *([usual] if by_segment else [])]
            passed, traffic = result.truth[start:end, series].sum(axis=(0, 1))
            if rate := pass_rate(*(Tally._make(each.sum(axis=0).tolist()) for each in windows)):
                truth = passed / traffic
                found.append((rate.low <= truth <= rate.high, rate.high - rate.low, rate.value - truth))
    return IntervalQuality(*np.mean(found, axis=0).tolist())


def first_days(kinds: Sequence[JudgedKind], deployments: int) -> ReviewRun:
    """Joins the first 200 verdicts of many new deployments, which have nothing to learn or borrow from."""
    random = default_rng(SEED)
    runs = [run(random, kinds, Escalate(), BLOCK, 1) for _ in range(deployments)]
    sums, in_outage, truth = (np.concatenate([each[place] for each in runs]) for place in range(3))
    return ReviewRun(sums, in_outage, truth, 0, 0)


def gain(kinds: Sequence[JudgedKind], days: int) -> Gain:
    """Widths are those of a day of 4,000 verdicts, with nothing borrowed."""
    former, default, none = (
        run(default_rng(SEED), kinds, rule, 4000, days) for rule in (FORMER_RULE, Escalate(), Escalate(review_share=0))
    )
    share = (former.strong_calls - none.strong_calls) / (4000 * days - none.strong_calls)
    same_calls = run(default_rng(SEED), kinds, Escalate(review_share=share), 4000, days)
    reviews = [
        (each.put_right - none.put_right) / (each.strong_calls - none.strong_calls) for each in (default, former)
    ]
    return Gain(
        measure(same_calls, 0, 4000).width / measure(former, 0, 4000).width,
        default.put_right / default.strong_calls / (former.put_right / former.strong_calls),
        reviews[0] / reviews[1],
        default.strong_calls / former.strong_calls,
    )


def kappa_kept(data: Path, rule: Escalate, rounds: int) -> tuple[float, float]:
    """Returns the final verdicts' kappa on NQ301 as a share of the strong judge's, and the share that is escalated."""
    kinds, policy = nq301(data, "bem"), EscalationPolicy(rule)
    people = [bool(row["human"]) for row in nq301_rows(data)] * rounds
    verdicts: list[Verdict] = []
    for _ in range(rounds):
        policy.learn(verdicts, {0: len(people)})
        for kind in kinds:
            verdict = cheap_verdict(policy, kind, str(len(verdicts)), 0)
            verdicts.append(replace(verdict, strong=verdict.escalation and STRONG[kind.strong_passes]))
    final = cohen_kappa_score(people, [each.final.passed for each in verdicts])
    strong = cohen_kappa_score(people, [each.strong_passes for each in kinds] * rounds)
    return final / strong, sum(bool(each.escalation) for each in verdicts) / len(verdicts)


def coverage() -> Iterator[Row]:
    judges = [(name, kinds, 0.2) for name, kinds in all_judges().items()]
    judges.append(("large swings", simulated(pass_rate=0.8, false_pass=0.5, false_fail=0.03), 0.7))
    yield Row("95% intervals that hold the true rate", [name for name, _, _ in judges], None)
    cases: dict[str, list[IntervalQuality]] = {}
    for _, kinds, swing in judges:
        quiet = run(default_rng(SEED), kinds, Escalate(), 200, 1000, swing), HISTORY_DAYS * 200
        busy = run(default_rng(SEED), kinds, Escalate(), 1000, 400, swing), HISTORY_DAYS * 1000
        for case, quality in {
            "the first 200 verdicts": measure(first_days(kinds, 500), 0, 200),
            "a day of 200": measure(*quiet, 200),
            "a week of 1,400": measure(*quiet, 1400),
            "200 of a day of 1,000": measure(*busy, 200),
            "a day of 1,000": measure(*busy, 1000),
            "a segment's 200": measure(*quiet, 200, by_segment=True),
            "a segment's 1,000": measure(*busy, 1000, by_segment=True),
            "2,000, strong tier out for half": measure(*busy, 2000, outage=0.5),
            "1,000, strong tier out for all": measure(*busy, 1000, outage=1),
        }.items():
            cases.setdefault(case, []).append(quality)
    for case, row in cases.items():
        met = all(0.93 <= each.coverage <= 0.97 for each in row)
        yield Row(case, [f"{each.coverage:.1%} ±{each.width * 50:.0f}" for each in row], met)


def efficiency() -> Iterator[Row]:
    yield Row("Against the former rule", ["width", "put right per call", "per review", "strong calls"], None)
    for name, kinds in all_judges().items():
        found = gain(kinds, 10)
        met = found.width <= 0.5 and (found.put_right >= 3 or "lenient" not in name)
        yield Row(name, [f"{each:.2f}" for each in found], met)


def kappa() -> Iterator[Row]:
    yield Row("NQ301", ["share of the strong judge's kappa", "escalated"], None)
    for threshold in Escalate().confidence_below, 0.9:
        kept, escalated = kappa_kept(DATA, Escalate(confidence_below=threshold), 20)
        yield Row(f"confidence_below {threshold}", [f"{kept:.1%}", f"{escalated:.1%}"], kept >= 0.95)


if __name__ == "__main__":
    run_parts(coverage, efficiency, kappa)
