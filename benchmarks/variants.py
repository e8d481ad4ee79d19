"""Measures how often equal variants are called different, how soon a worse canary is alerted, and what that costs.

    python -m benchmarks.variants [--runs 200] [--only canary|equal|users|cost]

All is simulated. A canary's run sends every trace through the sampler's rates, the escalation rules, an SQLite
database and the alert check. A month of equal variants would be too slow that way, so it draws how many verdicts of
each kind there are, and gives their real tallies to the comparison's statistics. The report only widens that interval.
"""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from benchmarks.support.drift_traffic import SHARES
from judgecore.breakdown import Breakdown
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import Tally, tally, total
from judgecore.times import DAY, HOUR
from judgecore.verdict import Verdict
from judgestats import variants
from judgestats.estimates import Floats
from rubrics.config import Config
from sampler.decide.segments import SegmentCounts
from sampler.decide.strata import is_sampled, sampling_rate_of
from tests.support.verdict_history import NOW, judgment, verdict
from tracejudge.files.trace_files import scratch_database
from tracejudge.queries.rates.report import compare_variants
from worker.alerts.variants import alert_alpha, check_variants
from worker.drift.bursts import update_bursts
from worker.judging.escalation import EscalationPolicy
from worker.reporting.variants import ALPHA, FIELDS
from worker.reporting.window import RateWindow

SETTINGS = Settings()
CONFIG = Config.of(SETTINGS)
RUBRICS = len(SETTINGS.rubrics)
CANARY_SHARE = 0.1
TOOL_FAILURES, PASSES_WITH_A_FAILED_TOOL = 0.04, 0.45
# The cheap judge fails the first share of good answers and passes the second of bad ones. It is unsure of half of its
# mistakes and a twentieth of the rest. The strong judge is always right.
CHEAP_MISSES = 0.04, 0.2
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


EQUAL_CASES = {
    "the same traffic": EqualCase(),
    "another mix of features and hours": EqualCase(other_mix=True),
    "another mix, 1,000 traces a day": EqualCase(1000, other_mix=True),
    "conversations of 4 turns that agree": EqualCase(turns=4),
}
CANARY_CASES = {
    "90% to 75%": SETTINGS,
    "90% to 75%, min_per_new_variant: 0": Settings(sampling={"min_per_new_variant": 0}),
}

# Each has the days between releases, and the hours for which a release has a tenth of the traffic before it has all.
RELEASES = {
    "A daily release to all at once": (1, 0),
    "A daily release after an hour as a canary": (1, 1),
    "A weekly release after a day as a canary": (7, 24),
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
    factor = 1 / CANARY_SHARE - 1
    is_early = np.cumsum(traces * share) * SETTINGS.sampling.successes * factor < SETTINGS.sampling.min_per_new_variant
    canary = (SHARES[::-1] if case.other_mix else SHARES)[:, None] * traces * share
    ours = _sums(random, case, canary * is_early, rates, factor) + _sums(random, case, canary * ~is_early, rates)
    theirs = _sums(random, case, SHARES[:, None] * traces * (1 - share), rates)
    return cells_of(ours, theirs)


def cells_of(ours: Floats, theirs: Floats) -> variants.SharedCells:
    """Pairs two arrays of sums by feature and hour."""
    judged = [(sums, sums[..., variants.WEIGHT] > 0) for sums in (ours, theirs)]
    cells = variants.shared_cells(*(variants.HourlySums(*np.nonzero(has), sums[has]) for sums, has in judged))
    assert cells
    return cells


def looks(
    cells: variants.SharedCells, every_hours: int
) -> Iterator[tuple[variants.StandardisedRate, variants.StandardisedRate]]:
    """Yields the two rates as they stand at each look, which is at most once a period."""
    hours = cells.first_hours
    for hour in range(hours.min(), hours.max() + 1, max(every_hours, cells.period_hours)):
        yield variants.standardise(cells.only(hours <= hour))


def _sums(random: Generator, case: EqualCase, traces: Floats, rates: Floats, factor: float = 1) -> Floats:
    sums = np.zeros((*traces.shape, variants.SHIFT + 1))
    for failed, passed in itertools.product((False, True), repeat=2):
        probability = sampling_rate_of(SETTINGS.sampling, failed, factor=factor).probability
        fails = 1 - (PASSES_WITH_A_FAILED_TOOL if failed else rates.clip(0, 1))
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
    for pair in looks(cells, every_hours):
        if not (found := variants.difference(*pair, ALPHA)).low <= 0 <= found.high:
            differed, alerted = True, alerted or variants.difference(*pair, strict).high < 0
    return differed, alerted


def hours_until_alerted(seed: int, settings: Settings = SETTINGS) -> float:
    """Runs the baseline for three hours, and then a canary that is 15 points worse beside it for up to a day."""
    random = np.random.default_rng(seed)
    policy, start = EscalationPolicy(settings.judges.escalate), NOW + int(random.integers(24)) * HOUR
    with scratch_database() as database:
        for hour in range(-3, 24):
            at = start + hour * HOUR
            with database.write() as connection:
                counts = SegmentCounts(connection, settings.sampling, str, [at])
                judged = _judged(random, settings, counts, policy, at, CANARY_SHARE * (hour >= 0))
                verdicts.save(connection, list(judged))
                counts.save(connection)
                [extent] = rollups.extents(connection)["task_success"]
            check_variants(database, settings, extent, RUBRICS, at + HOUR - 1)
            with database.read() as connection:
                if alerts.listed(connection):
                    return hour + 1
    return np.inf


def _judged(
    random: Generator, settings: Settings, counts: SegmentCounts, policy: EscalationPolicy, at: int, canary_share: float
) -> Iterator[Verdict]:
    sampling, count = settings.sampling, random.poisson(10_000 / 24 * (1 + 0.6 * daily_cycle(at % DAY / HOUR)))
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
        is_good = draws[3] < rate - 0.15 * is_canary
        is_wrong = draws[4] < CHEAP_MISSES[not is_good]
        first = replace(judgment(is_good != is_wrong), confidence=0.5 if draws[5] < (0.05, 0.5)[is_wrong] else 0.95)
        cheap = verdict(
            None, at, chance.rate, trace_id=trace_id, first=first, segments=segments, stratum=chance.stratum
        )
        reason, probability = policy.choose(cheap)
        yield replace(
            cheap, escalation=reason, strong=reason and judgment(is_good, "strong"), review_probability=probability
        )


def outcomes_with_heavy_users(seed: int, worse_by: float = 0) -> set[str]:
    """Returns the report's results, twice a day for three days, with 3,000 verdicts and a fifth of users on the canary.

    The nth of 300 users has a share in proportion to 1/n, so the first has 16%. Their rates are 88%, give or take 10.
    """
    random, shares = np.random.default_rng(seed), 1 / np.arange(1, 301)
    versions = random.choice(["1", "2"], len(shares), p=[0.8, 0.2])
    rates = random.beta(8.8, 1.2, len(shares)) - worse_by * (versions == "2")
    users, times = random.choice(len(shares), 3000, p=shares / shares.sum()), NOW - random.random(3000) * 3 * DAY
    made = [
        verdict(bool(random.random() < rates[user]), at, user_id=str(user), segments={"version": str(versions[user])})
        for user, at in zip(users.tolist(), times.tolist(), strict=True)
    ]
    with scratch_database() as database:
        with database.write() as connection:
            verdicts.save(connection, made)
        update_bursts(database, NOW)
        with database.read() as connection:
            found = [
                compare_variants(connection, CONFIG, RateWindow(None, end), Breakdown("version", {}), "1", end)[1]
                for end in range(NOW, NOW - 3 * DAY, -DAY // 2)
            ]
    return {each.outcome for look in found for each in look if each}


def extra_verdicts(traces_a_day: int, every_days: int, canary_hours: float) -> float:
    """Returns the share of verdicts that new variants add in four weeks. Each release runs first as a canary."""
    random, sampling, plain, raised = np.random.default_rng(0), SETTINGS.sampling, 0.0, 0.0
    with scratch_database() as database, database.write() as connection:
        counts = SegmentCounts(connection, sampling, str, [NOW])
        for since in np.sort(random.random(28 * traces_a_day) * 28 * DAY).tolist():
            release, age = divmod(since, every_days * DAY)
            is_old = age < canary_hours * HOUR and random.random() > CANARY_SHARE
            segments, failed = {"version": str(release - is_old)}, random.random() < TOOL_FAILURES
            rate = sampling_rate_of(sampling, failed, factor=counts.rate_factor(segments, NOW + since)).rate
            counts.count(segments, NOW + since, random.random() < rate)
            plain, raised = plain + sampling_rate_of(sampling, failed).rate, raised + rate
    return raised / plain - 1


def main(runs: int, only: str | None) -> None:
    for name, settings in CANARY_CASES.items() if only in (None, "canary") else ():
        hours = [hours_until_alerted(seed, settings) for seed in range(runs)]
        alerted = np.isfinite(hours).sum()
        print(f"{name}: alerted within a day in {alerted} of {runs} runs, median {np.median(hours)} h", flush=True)
    for name, equal in EQUAL_CASES.items() if only in (None, "equal") else ():
        differed, alerted = np.sum([equal_month(seed, equal) for seed in range(runs)], axis=0)
        print(f"Equal, {name}: called different in {differed} of {runs} months, alerted in {alerted}", flush=True)
    for worse_by in (0, 0.3) if only in (None, "users") else ():
        differed = sum(bool(outcomes_with_heavy_users(seed, worse_by) & {"worse", "better"}) for seed in range(runs))
        print(f"Heavy users, a canary worse by {worse_by}: called different in {differed} of {runs} runs", flush=True)
    for name, release in RELEASES.items() if only in (None, "cost") else ():
        extra = (f"{extra_verdicts(traces, *release):.1%} more verdicts at {traces:,}" for traces in (1000, 10_000))
        print(f"{name}: {' and '.join(extra)} traces a day", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", choices=["canary", "equal", "users", "cost"])
    main(**vars(parser.parse_args()))
