"""Simulated traffic and judges, taken through the real sampler, escalation rules and tally.

There are two ways to run it. `one_by_one` sends every trace through that code. `in_bulk` takes each kind of trace
through it once and draws how many there are of each kind, which is fast enough for centuries.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from judgecore.settings.judges import Escalate
from judgecore.settings.sampling import FAILED_TOOLS, SUCCESSES, Sampling
from judgecore.tally import FAILED_TOOL, OVERALL, STRATUM, Series, Tally, series_of, tally
from judgecore.trace import JudgedSpan
from judgecore.verdict import Escalation, Judgment, Verdict
from judgestats.drift import Mask
from judgestats.estimates import Floats
from sampler.decide.strata import is_sampled, sampling_rate_of
from worker.judging.escalation import EscalationChoice, EscalationPolicy

SHARES = np.array([0.25, 0.2, 0.12, 0.1, 0.08, 0.07, 0.05, 0.05, 0.04, 0.04])
SEGMENTS: list[Series] = [("feature", f"f{number}") for number in range(len(SHARES))]
SERIES = [OVERALL, *SEGMENTS, (STRATUM, SUCCESSES), (STRATUM, FAILED_TOOLS), (FAILED_TOOL, "search")]
WEEKEND_VOLUME, WEEKEND_RATE = 0.6, -0.03
# The cheap judge passes this share of good answers, and of bad ones.
PASSES_GOOD, PASSES_BAD = 0.96, 0.2
UNUSABLE = 0.01
# By the cheap verdict: how often it is unsure. Then, by verdict and sureness, how often the strong judge passes.
UNSURE = {True: 0.08, False: 0.35, None: 1.0}
STRONG_PASSES = {(True, True): 0.97, (True, False): 0.7, (False, True): 0.12, (False, False): 0.45, (None, False): 0.8}
FIRSTS = (True, False, None)
_SPAN = JudgedSpan("", 0, 0)
# One probability for every review keeps the kinds of trace few. `benchmarks.review` runs the learned probabilities.
_RULE = Escalate(audit_share=Escalate().review_share)


@dataclass
class Traffic:
    """By hour, on the last axis. `judged_rate` is the cheap tier's, without and with a failed tool, by segment."""

    traces: Floats
    shares: Floats
    tool_failures: Floats
    judged_rate: Floats
    successes_sampled: Floats
    strong_tier_out: Mask


class Outcome(NamedTuple):
    """`sums` is columns by `SERIES` by hour. `strong_truth` is what the strong judge would say of all."""

    sums: Floats
    strong_truth: Floats


def judged(true_rate: Floats) -> Floats:
    return PASSES_BAD + (PASSES_GOOD - PASSES_BAD) * true_rate


def steady(random: Generator, traces_a_day: float, days: int, noise: float = 0.01, lasting: float = 0) -> Traffic:
    """It starts at a random hour of the week. `lasting` is the correlation of the noise of neighbouring days."""
    hours = np.arange(days * 24) + random.integers(168)
    weekend = hours // 24 % 7 >= 5
    volume = np.where(weekend, WEEKEND_VOLUME, 1) * (1 + 0.6 * np.sin(2 * np.pi * hours / 24))
    daily = random.normal(0, noise, days + 8)
    for day in range(1, len(daily)):
        daily[day] = lasting * daily[day - 1] + np.sqrt(1 - lasting**2) * daily[day]
    shift = WEEKEND_RATE * weekend + daily[hours // 24]
    level = np.ones(len(hours))
    return Traffic(
        traces=volume / (5 + 2 * WEEKEND_VOLUME) * 7 * traces_a_day / 24,
        shares=SHARES[:, None] * level,
        tool_failures=0.04 * level,
        judged_rate=judged(np.array([0.9, 0.45]))[:, None, None] + np.ones((len(SHARES), 1)) * shift,
        successes_sampled=Sampling().successes * level,
        strong_tier_out=level < 0,
    )


def one_by_one(random: Generator, traffic: Traffic, columns: Sequence[str]) -> Outcome:
    hours = len(traffic.traces)
    sums, truths = np.zeros((len(SERIES), hours, len(Tally._fields))), np.zeros(hours)
    places = {series: place for place, series in enumerate(SERIES)}
    policy, salt = EscalationPolicy(_RULE), random.random()
    for hour, count in enumerate(random.poisson(traffic.traces)):
        sampling = Sampling(successes=traffic.successes_sampled[hour])
        segments = random.choice(len(SHARES), count, p=traffic.shares[:, hour]).tolist()
        rates, passes = traffic.judged_rate[:, :, hour].tolist(), 0
        for number, (segment, draws) in enumerate(zip(segments, random.random((count, 5)).tolist(), strict=True)):
            failed = bool(draws[0] < traffic.tool_failures[hour])
            passed = None if draws[1] < UNUSABLE else draws[2] < rates[failed][segment]
            sure = draws[3] >= UNSURE[passed]
            first, strong = _cheap(passed, sure), draws[4] < STRONG_PASSES[passed, sure]
            passes += strong
            trace_id = f"{salt}/{hour}/{number}"
            if is_sampled(sampling, trace_id, sampling_rate_of(sampling, failed).rate):
                escalation = _choose(policy, first, trace_id)
                answer = None if traffic.strong_tier_out[hour] else strong
                verdict = _verdict(sampling, failed, segment, first, escalation, answer)
                sums[[places[series] for series in series_of(verdict)], hour] += tally(verdict)
        truths[hour] = passes / max(count, 1)
    return Outcome(sums.transpose(2, 0, 1)[[Tally._fields.index(name) for name in columns]], truths)


def in_bulk(random: Generator, traffic: Traffic, columns: Sequence[str]) -> Outcome:
    hours = len(traffic.traces)
    sums, truths = np.zeros((len(columns), 2, len(SHARES), hours)), np.zeros((2, hours))
    for sampled, out in set(zip(traffic.successes_sampled.tolist(), traffic.strong_tier_out.tolist(), strict=True)):
        during = (traffic.successes_sampled == sampled) & (traffic.strong_tier_out == out)
        for failed in (0, 1):
            rate, amounts, would_say, given_first = _kinds(sampled, out, bool(failed), tuple(columns))
            share = traffic.tool_failures if failed else 1 - traffic.tool_failures
            passes = traffic.judged_rate[failed][:, during].clip(0, 1) * (1 - UNUSABLE)
            firsts = np.stack([passes, 1 - UNUSABLE - passes, np.full_like(passes, UNUSABLE)])
            expected = np.tensordot(given_first, firsts, 1) * (traffic.traces * share * traffic.shares)[:, during]
            drawn = random.poisson(expected * rate)
            sums[:, failed, :, during] = np.tensordot(drawn, amounts, (0, 0)).transpose(1, 2, 0)
            truths[:, during] += would_say.T @ (drawn.sum(axis=1) + random.poisson(expected.sum(axis=1) * (1 - rate)))
    by_stratum = sums.sum(axis=2)
    parts = [by_stratum.sum(axis=1, keepdims=True), sums.sum(axis=1), by_stratum, by_stratum[:, 1:]]
    return Outcome(np.concatenate(parts, axis=1), truths[1] / np.maximum(truths[0], 1))


@cache
def _kinds(sampled: float, out: bool, failed: bool, columns: tuple[str, ...]) -> tuple[float, Floats, Floats, Floats]:
    """The sampling rate and, for each kind of trace, its tally, its truths, and its chance given each of `FIRSTS`."""
    sampling = Sampling(successes=sampled)
    chances: dict[tuple[float, ...], Floats] = {}
    for (passed, sure), strong_passes in STRONG_PASSES.items():
        for escalation, routed in _routes(_cheap(passed, sure)).items():
            for strong in (True, False):
                sums = tally(_verdict(sampling, failed, 0, _cheap(passed, sure), escalation, None if out else strong))
                # Kinds that look alike are drawn as one. The truth tells them apart only where every column is wanted.
                truth = strong and columns == Tally._fields
                kind = chances.setdefault((*(getattr(sums, name) for name in columns), 1, truth), np.zeros(3))
                kind[FIRSTS.index(passed)] += (
                    (1 - UNSURE[passed] if sure else UNSURE[passed])
                    * routed
                    * (strong_passes if strong else 1 - strong_passes)
                )
    kinds = np.array(list(chances), dtype=float)
    return sampling_rate_of(sampling, failed).rate, kinds[:, :-2], kinds[:, -2:], np.array(list(chances.values()))


def sums_of_one(sampled: float, passed: bool, columns: Sequence[str]) -> Floats:
    """The sums of one verdict that has no failed tool and is not escalated."""
    sums = tally(_verdict(Sampling(successes=sampled), False, 0, _cheap(passed, True), EscalationChoice(None, 0), None))
    return np.array([getattr(sums, name) for name in columns], dtype=float)


def _routes(first: Judgment) -> dict[EscalationChoice, float]:
    """How often the real rules make each choice for a cheap judgment."""
    reason, probability = _choose(EscalationPolicy(_RULE), first, "")
    if probability == 1:
        return {EscalationChoice(reason, 1): 1}
    return {
        EscalationChoice(Escalation.AUDIT, probability): probability,
        EscalationChoice(None, probability): 1 - probability,
    }


def _choose(policy: EscalationPolicy, first: Judgment, trace_id: str) -> EscalationChoice:
    return policy.choose(Verdict(trace_id, _SPAN, "r", "v", "j", 0, 0, SUCCESSES, 1, first))


@cache
def _cheap(passed: bool | None, sure: bool) -> Judgment:
    if passed is None:
        return Judgment("cheap", error="malformed")
    return Judgment("cheap", score=float(passed), passed=passed, confidence=0.9 if sure else 0.5)


def _verdict(
    sampling: Sampling, failed: bool, segment: int, first: Judgment, escalation: EscalationChoice, strong: bool | None
) -> Verdict:
    chance = sampling_rate_of(sampling, failed)
    second = (
        Judgment("strong", score=float(strong), passed=strong) if escalation.reason and strong is not None else None
    )
    segments, tools = dict([SEGMENTS[segment]]), ("search",) if failed else ()
    verdict = Verdict(
        "", _SPAN, "r", "v", "j", 0, 0, chance.stratum, chance.probability, first, escalation.reason, second
    )
    return replace(verdict, segments=segments, failed_tools=tools, review_probability=escalation.probability)
