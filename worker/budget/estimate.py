"""Estimates what judging would cost, from the very prompts that would be sent. It calls no model."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean

from sqlalchemy import Connection

from judgecore.errors import UserError
from judgecore.feedback import THUMBS_DOWN
from judgecore.settings import Settings
from judgecore.settings.judges import Judges, default_judges
from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.database import Database
from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.trace import Sample
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.budget.cache_savings import CacheablePrefix, cacheable_prefixes
from worker.budget.prices import estimate_cost
from worker.drift.sensitivity import VisibleFall, visible_fall
from worker.judging.escalation import expected_escalated_share, reason_for_doubt
from worker.judging.evaluator import Evaluator
from worker.judging.panel import ModelTier

# This share of cheap verdicts is taken to be in doubt until there are enough to count.
_UNSURE_SHARE = 0.05
_ENOUGH_VERDICTS = 200
_SAMPLES = 400
_SHORTEST_SECONDS = 60


@dataclass
class JudgingCost:
    """Adds up what each tier would cost if it judged every sample. Calls of unknown price are counted apart.

    `usd` is the price without prompt caching, and `prefixes` counts the calls that share each prefix.
    """

    samples: int = 0
    judged: int = 0
    usd: dict[ModelTier, float] = field(default_factory=lambda: {"cheap": 0.0, "strong": 0.0})
    unpriced_calls: Counter[ModelTier] = field(default_factory=Counter)
    unpriced_models: set[str] = field(default_factory=set)
    prefixes: dict[ModelTier, Counter[CacheablePrefix]] = field(default_factory=lambda: defaultdict(Counter))
    concurrency: int = 1
    days: set[int] = field(default_factory=set)

    async def add(self, evaluator: Evaluator, sample: Sample, batch: bool) -> None:
        self.samples += 1
        if sample.trace.flaw or evaluator.rubric.skips(sample.trace.transcript, sample.segments):
            return
        self.judged += 1
        self.days.add(int(sample.traced_at // DAY))
        self.concurrency = evaluator.judges.concurrency
        for tier in (tier for tier in self.usd if getattr(evaluator.judges, tier)):
            for judge, prompt in await evaluator.dry_run(tier, sample.trace.transcript):
                # A server other than the provider's own may have no batch API, and is then called directly.
                is_batched = batch and not judge.is_elsewhere
                self.prefixes[tier].update(cacheable_prefixes(judge, prompt, is_batched))
                if (cost := estimate_cost(judge, prompt, batch=is_batched)) is None:
                    self.unpriced_calls[tier] += 1
                    self.unpriced_models.add(judge.model)
                self.usd[tier] += cost or 0

    @property
    def judged_per_day(self) -> float:
        return self.judged / max(len(self.days), 1)

    def total_usd(self, escalated: float) -> float:
        """Returns the price of judging the samples one after another, as a backfill does."""
        return self._backfill_usd("cheap", 1) + self._backfill_usd("strong", escalated)

    def _backfill_usd(self, tier: ModelTier, share: float) -> float:
        shared = self.prefixes[tier].items()
        saved = sum(calls * prefix.saving_in_a_backfill(calls * share, self.concurrency) for prefix, calls in shared)
        return share * (self.usd[tier] - saved)


# Each cost comes with the number of a day's samples that one of its samples stands for.
_WeightedCosts = list[tuple[float, JudgingCost]]


@dataclass(frozen=True, slots=True)
class EstimateRow:
    """Covers one rubric and stratum, for a day without thinning. The dollars leave out calls of unknown price."""

    rubric: str
    stratum: str
    traces: float
    judged: float
    escalated_share: float
    cheap_usd: float
    strong_usd: float
    strong_alone_usd: float
    unpriced_calls: float

    @property
    def usd(self) -> float:
        return self.cheap_usd + self.strong_usd


@dataclass(frozen=True, slots=True)
class Estimate:
    rows: list[EstimateRow]
    judges: Judges
    observed_traces: int
    observed_seconds: float
    visible_fall: VisibleFall | None
    conversation_rubrics: list[str]


def estimate_bill(database: Database, config: Config, since: float, traces_per_day: int | None) -> Estimate:
    """Returns the daily bill for the traffic seen lately. With no judge set up, it prices the default models."""
    settings = config.settings
    judges = settings.judges if settings.judges.cheap else default_judges(settings.judges)
    with database.read() as connection:
        times = [sample.traced_at for sample in traffic_windows.some_samples(connection, since, _SAMPLES)]
        if not times:
            raise UserError(
                "No sampled trace is stored for that time. Send traffic to `tracejudge serve`, which without an API "
                "key samples and spends nothing, or look further back with --since."
            )
        # The counts of traffic reach further back than the transcripts, whose times give the length of the window.
        since = min(times)
        strata, seconds = traffic_windows.strata(connection, since), traffic_windows.span_seconds(connection, since)
        traces = sum(count for count, _ in strata.values())
        if not traces_per_day and seconds < _SHORTEST_SECONDS:
            raise UserError("The stored traces span under a minute, which gives no daily rate. Add --traces-per-day.")
        scale = traces_per_day / traces if traces_per_day else DAY / seconds
        rows = [
            row
            for rubric in config.rubrics.values()
            for row in _rubric_rows(connection, Evaluator(rubric, judges), settings.sampling, since, scale)
        ]
    whole = sorted({row.rubric for row in rows if config.rubrics[row.rubric].scope == "conversation"})
    return Estimate(rows, judges, traces, seconds, _visible_fall(settings, rows), whole)


def _visible_fall(settings: Settings, rows: list[EstimateRow]) -> VisibleFall | None:
    """Goes by the rubric that judges most. Sampling more raises the bill of them all."""
    judged: dict[str, float] = defaultdict(float)
    for row in rows:
        judged[row.rubric] += row.judged
    if not any(judged.values()):
        return None
    main = max(judged, key=judged.__getitem__)
    strata = {row.stratum: (row.traces, row.judged) for row in rows if row.rubric == main}
    usd = None if any(row.unpriced_calls for row in rows) else sum(row.usd for row in rows) / judged[main]
    return visible_fall(settings, strata, usd, len(judged))


def _rubric_rows(
    connection: Connection, evaluator: Evaluator, sampling: Sampling, since: float, scale: float
) -> list[EstimateRow]:
    """`scale` turns a count since `since` into a count for one day."""
    rubric = evaluator.rubric
    samples = traffic_windows.some_samples(connection, since, _SAMPLES, rubric.scope)
    if not (costs := asyncio.run(_costs_by_stratum(evaluator, samples))):
        return []
    strata = traffic_windows.strata(connection, since, rubric.scope)
    weighted: dict[str, _WeightedCosts] = {}
    for stratum, (count, sampled) in sorted(strata.items()):
        # A stratum with no stored sample is priced like the samples of all the others.
        seen = [costs[stratum]] if stratum in costs else costs.values()
        weight = _unthinned(sampling, stratum, count, sampled) * scale / sum(cost.samples for cost in seen)
        weighted[stratum] = [(weight, cost) for cost in seen]
    whole_day = [pair for pairs in weighted.values() for pair in pairs]
    share = escalated_share(connection, rubric, evaluator.judges, _judged(whole_day))
    cheap, strong = _daily_price("cheap", 1, whole_day), _daily_price("strong", share, whole_day)
    alone = _daily_price("strong", 1, whole_day)
    rows = []
    for stratum, pairs in weighted.items():
        unpriced = sum(weight * (c.unpriced_calls["cheap"] + c.unpriced_calls["strong"] * share) for weight, c in pairs)
        counts = strata[stratum][0] * scale, _judged(pairs)
        rows.append(
            EstimateRow(rubric.name, stratum, *counts, share, cheap(pairs), strong(pairs), alone(pairs), unpriced)
        )
    return rows


def _judged(costs: _WeightedCosts) -> float:
    return sum(weight * cost.judged for weight, cost in costs)


def _daily_price(tier: ModelTier, share: float, whole_day: _WeightedCosts) -> Callable[[_WeightedCosts], float]:
    """Returns a function that prices part of the day for a tier that judges `share` of it. All parts share a cache."""
    seen: Counter[CacheablePrefix] = Counter()
    calls_per_day: dict[CacheablePrefix, float] = defaultdict(float)
    for weight, cost in whole_day:
        # A prefix that only one sample has may never come again, whatever that sample's weight.
        seen |= cost.prefixes[tier]
        for prefix, calls in cost.prefixes[tier].items():
            calls_per_day[prefix] += weight * calls * share
    savings = {prefix: prefix.saving_in_live_traffic(calls_per_day[prefix]) for prefix in seen if seen[prefix] > 1}

    def price(part: _WeightedCosts) -> float:
        return share * sum(
            weight * (cost.usd[tier] - sum(calls * savings.get(key, 0) for key, calls in cost.prefixes[tier].items()))
            for weight, cost in part
        )

    return price


def _unthinned(sampling: Sampling, stratum: str, traces: int, sampled: int) -> float:
    rates = {rule.name: rule.rate for rule in sampling.rules} | {FAILED_TOOLS: sampling.failed_tools}
    rates.setdefault(THUMBS_DOWN, 1.0)
    # Rules and segment minimums can sample more traces than the stratum's own rate does.
    at_least = sampled if sampling.rules or sampling.min_per_segment_per_day else 0
    return max(traces * rates.get(stratum, sampling.successes), at_least)


async def _costs_by_stratum(evaluator: Evaluator, samples: Iterable[Sample]) -> dict[str, JudgingCost]:
    costs: dict[str, JudgingCost] = defaultdict(JudgingCost)
    for sample in samples:
        await costs[sample.stratum].add(evaluator, sample, batch=not evaluator.rubric.urgent)
    return costs


def escalated_share(connection: Connection, rubric: Rubric, judges: Judges, verdicts_a_day: float = math.inf) -> float:
    """Returns the share of cheap verdicts that are expected to go to the strong tier, for any reason."""
    if not judges.strong or rubric.check:
        return 0.0
    recent = list(verdicts.find(connection, verdicts.Filter(rubric=rubric.name, rubric_version=rubric.version), 1000))
    judged = [verdict.first for verdict in recent if verdict.first.tier != "code"]
    rule = judges.escalate
    counted = len(judged) >= _ENOUGH_VERDICTS
    unsure = fmean(reason_for_doubt(first, rule) is not None for first in judged) if counted else _UNSURE_SHARE
    return expected_escalated_share(rule, unsure, verdicts_a_day)
