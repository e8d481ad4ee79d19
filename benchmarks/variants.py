"""Measures how often equal variants are called different, and how soon a worse canary is alerted. All is simulated.

    python -m benchmarks.variants [--runs 200] [--only equal|canary]

A canary's run sends every trace through the sampler's rates and minimums, the escalation rules, an SQLite database
and the alert check. A month of equal variants would be too slow that way, so it draws how many verdicts of each kind
there are, and gives their real tallies to the comparison's statistics. The report only ever widens that interval.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.drift_traffic import SHARES
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.verdicts import rollups, verdicts
from judgecore.tally import Tally, tally, total
from judgecore.times import DAY, HOUR
from judgecore.verdict import Verdict
from judgestats import variants
from judgestats.estimates import Floats
from sampler.decide.segments import SegmentCounts
from sampler.decide.strata import is_sampled, sampling_rate_of
from tests.support.verdict_history import NOW, judgment, verdict
from worker.alerts.variants import alert_alpha, check_variants
from worker.judging.escalation import EscalationPolicy
from worker.reporting.variants import ALPHA, FIELDS

SETTINGS = Settings()
RUBRICS = len(SETTINGS.rubrics)
CANARY_SHARE = 0.1
TOOL_FAILURES, PASSES_WITH_A_FAILED_TOOL = 0.04, 0.45
# The pass rates of the features average 92% at their usual shares.
FEATURE_RATES = np.array([0.97, 0.95, 0.93, 0.92, 0.9, 0.9, 0.88, 0.85, 0.8, 0.8])


@dataclass(frozen=True)
class EqualCase:
    """With `other_mix`, the canary gets mostly the hard features, and a share that grows and peaks in the bad hours.

    `turns` verdicts of one conversation always agree.
    """

    traces_a_day: int = 10_000
    other_mix: bool = False
    turns: int = 1
    failures: float = 1


@dataclass(frozen=True)
class CanaryCase:
    """The cheap judge fails `misses[0]` of the good answers and passes `misses[1]` of the bad ones.

    It is unsure of half of its mistakes and a twentieth of the rest. The strong judge is always right.
    """

    misses: tuple[float, float] = (0.04, 0.2)
    lower_by: float = 0
    settings: Settings = SETTINGS


EQUAL_CASES = {
    "the same traffic": EqualCase(),
    "another mix of features and hours": EqualCase(other_mix=True),
    "another mix, 1,000 traces a day": EqualCase(1000, other_mix=True),
    "another mix, 100,000 traces a day": EqualCase(100_000, other_mix=True),
    "conversations of 4 turns that agree": EqualCase(turns=4),
    "a tenth as many failures": EqualCase(failures=0.1),
}
CANARY_CASES = {
    "90% to 75%": CanaryCase(),
    "90% to 75%, a cheap judge that is always right": CanaryCase(misses=(0, 0)),
    "80% to 65%": CanaryCase(lower_by=0.1),
    "90% to 75%, min_per_new_variant: 0": CanaryCase(settings=Settings(sampling={"min_per_new_variant": 0})),
}


def daily_cycle(hours: Floats) -> Floats:
    return np.sin(2 * np.pi * hours / 24)


def equal_cells(random: Generator, case: EqualCase, days: int) -> variants.SharedCells:
    hours = np.arange(days * 24)
    cycle = daily_cycle(hours + random.integers(24))
    traces = case.traces_a_day / 24 * (1 + 0.6 * cycle)
    # The busy hours are worse by up to four points, and each day has its own level.
    rates = FEATURE_RATES[:, None] - 0.02 * (1 + cycle) + random.normal(0, 0.01, days)[hours // 24]
    share = np.linspace(0.05, 0.3, len(hours)) * (1 + 0.8 * cycle) if case.other_mix else CANARY_SHARE
    is_early = np.cumsum(traces * share) < SETTINGS.sampling.min_per_new_variant
    canary = (SHARES[::-1] if case.other_mix else SHARES)[:, None] * traces * share
    ours = _sums(random, case, canary * is_early, rates, True) + _sums(random, case, canary * ~is_early, rates, False)
    theirs = _sums(random, case, SHARES[:, None] * traces * (1 - share), rates, False)
    shared = (ours[..., variants.WEIGHT] > 0) & (theirs[..., variants.WEIGHT] > 0)
    return variants.SharedCells(*np.nonzero(shared), ours[shared], theirs[shared])


def _sums(random: Generator, case: EqualCase, traces: Floats, rates: Floats, under_minimum: bool) -> Floats:
    sums = np.zeros((*traces.shape, variants.SHIFT + 1))
    for failed, passed in itertools.product((False, True), repeat=2):
        probability = sampling_rate_of(SETTINGS.sampling, failed, factor=np.inf if under_minimum else 1).probability
        fails = (1 - (PASSES_WITH_A_FAILED_TOOL if failed else rates.clip(0, 1))) * case.failures
        share = (TOOL_FAILURES if failed else 1 - TOOL_FAILURES) * (1 - fails if passed else fails)
        one = tally(verdict(passed, probability=probability))
        weights = np.array([one.first_w, one.first_pass_w])
        group = total(one._replace(**rollups.pair_sums(*weights, *weights * turn)) for turn in range(case.turns))
        amounts = np.array(group)[[Tally._fields.index(name) for name in FIELDS[: variants.SHIFT + 1]]]
        sums += random.poisson(traces * share * probability / case.turns)[..., None] * amounts
    return sums


def equal_month(seed: int, case: EqualCase, days: int = 30, every_hours: int = 1) -> tuple[bool, bool]:
    """Returns whether the report ever called the variants different, and whether the alert's test ever did."""
    cells, strict = equal_cells(np.random.default_rng(seed), case, days), alert_alpha(SETTINGS.drift, RUBRICS, 52)
    differed = alerted = False
    for hour in range(int(cells.hours.min()), days * 24, every_hours):
        pair = variants.standardise(cells.only(cells.hours <= hour))
        if not (found := variants.difference(*pair, ALPHA)).low <= 0 <= found.high:
            differed, alerted = True, alerted or variants.difference(*pair, strict).high < 0
    return differed, alerted


def hours_until_alerted(seed: int, case: CanaryCase, folder: Path) -> int | None:
    """Runs the baseline for six hours, and then a canary that is 15 points worse beside it for a day."""
    random, database = np.random.default_rng(seed), Database.scratch(folder)
    policy, start = EscalationPolicy(case.settings.judges.escalate), NOW + int(random.integers(24)) * HOUR
    try:
        # One hour of the day before shows the sampler that the baseline is not new.
        for hour in (-24, *range(-6, 24)):
            at = start + hour * HOUR
            with database.write() as connection:
                counts = SegmentCounts(connection, case.settings.sampling, str, [at])
                verdicts.save(connection, list(_judged(random, case, counts, policy, at, CANARY_SHARE * (hour >= 0))))
                counts.save(connection)
                [extent] = rollups.extents(connection)["task_success"]
            check_variants(database, case.settings, extent, RUBRICS, at + HOUR - 1)
            with database.read() as connection:
                if alerts.listed(connection):
                    return hour + 1
        return None
    finally:
        database.close()


def _judged(
    random: Generator, case: CanaryCase, counts: SegmentCounts, policy: EscalationPolicy, at: int, canary_share: float
) -> Iterator[Verdict]:
    sampling, count = case.settings.sampling, random.poisson(10_000 / 24 * (1 + 0.6 * daily_cycle(at % DAY / HOUR)))
    for feature, draws in zip(
        random.choice(len(SHARES), count, p=SHARES), random.random((count, 6)).tolist(), strict=True
    ):
        is_canary, failed, trace_id = draws[0] < canary_share, draws[1] < TOOL_FAILURES, f"{draws[2]:.17f}"
        segments = {"service": "shop", "feature": f"f{feature}", "version": "2" if is_canary else "1"}
        chance = sampling_rate_of(sampling, failed, factor=counts.rate_factor(segments, at))
        counts.count(segments, at, sampled := is_sampled(sampling, trace_id, chance.rate))
        if not sampled:
            continue
        rate = PASSES_WITH_A_FAILED_TOOL if failed else float(FEATURE_RATES[feature])
        is_good = draws[3] < rate - case.lower_by - 0.15 * is_canary
        is_wrong = draws[4] < case.misses[not is_good]
        first = replace(judgment(is_good != is_wrong), confidence=0.5 if draws[5] < (0.05, 0.5)[is_wrong] else 0.95)
        cheap = verdict(
            None, at, chance.rate, trace_id=trace_id, first=first, segments=segments, stratum=chance.stratum
        )
        reason, probability = policy.choose(cheap)
        yield replace(
            cheap, escalation=reason, strong=reason and judgment(is_good, "strong"), review_probability=probability
        )


def main(runs: int, only: str | None) -> None:
    for name, canary in CANARY_CASES.items() if only != "equal" else ():
        hours = []
        for seed in range(runs):
            with tempfile.TemporaryDirectory() as folder:
                hours.append(hours_until_alerted(seed, canary, Path(folder)) or np.inf)
        alerted = np.isfinite(hours).sum()
        print(f"{name}: alerted within a day in {alerted} of {runs} runs, median {np.median(hours)} h", flush=True)
    for name, equal in EQUAL_CASES.items() if only != "canary" else ():
        differed, alerted = np.sum([equal_month(seed, equal) for seed in range(runs)], axis=0)
        print(f"Equal, {name}: called different in {differed} of {runs} months, alerted in {alerted}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", choices=["equal", "canary"])
    main(**vars(parser.parse_args()))
