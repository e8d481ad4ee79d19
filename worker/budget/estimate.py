"""Estimates what judging would cost, from the very prompts that would be sent. It calls no model."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from sqlalchemy import Connection

from judgecore.errors import UserError
from judgecore.settings.judges import Judges, default_judges
from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.database import Database
from judgecore.store.ingest import traffic_windows
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.trace import Sample
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.budget.prices import estimate_cost
from worker.judging.escalation import reason_for_doubt
from worker.judging.evaluator import Evaluator
from worker.judging.panel import ModelTier

# This share of cheap verdicts is taken to be in doubt until there are enough to count.
_UNSURE_SHARE = 0.05
_ENOUGH_VERDICTS = 200
_SAMPLES = 400
_SHORTEST_SECONDS = 60


@dataclass
class JudgingCost:
    """Adds up what each tier would cost if it judged every sample. Calls of unknown price are counted apart."""

    samples: int = 0
    judged: int = 0
    usd: dict[ModelTier, float] = field(default_factory=lambda: {"cheap": 0.0, "strong": 0.0})
    unpriced_calls: Counter[ModelTier] = field(default_factory=Counter)
    unpriced_models: set[str] = field(default_factory=set)

    async def add(self, evaluator: Evaluator, sample: Sample, batch: bool) -> None:
        self.samples += 1
        if sample.trace.flaw or evaluator.rubric.skips(sample.trace.transcript, sample.segments):
            return
        self.judged += 1
        for tier in (tier for tier in self.usd if getattr(evaluator.judges, tier)):
            for judge, prompt in await evaluator.dry_run(tier, sample.trace.transcript):
                # A server other than the provider's own may have no batch API, and is then called directly.
                if (cost := estimate_cost(judge, prompt, batch=batch and not judge.is_elsewhere)) is None:
                    self.unpriced_calls[tier] += 1
                    self.unpriced_models.add(judge.model)
                self.usd[tier] += cost or 0

    def total_usd(self, escalated: float) -> float:
        return self.usd["cheap"] + escalated * self.usd["strong"]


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


def estimate_bill(database: Database, config: Config, since: float, traces_per_day: int | None) -> Estimate:
    """Returns the daily bill for the traffic seen lately. With no judge set up, it prices the default models."""
    settings = config.settings
    judges = settings.judges if settings.judges.cheap else default_judges(settings.judges)
    rows = []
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
        for rubric in config.rubrics.values():
            samples = traffic_windows.some_samples(connection, since, _SAMPLES)
            costs = asyncio.run(_costs_by_stratum(Evaluator(rubric, judges), samples))
            share = escalated_share(connection, rubric, judges)
            for stratum, (count, sampled) in sorted(strata.items()):
                # A stratum with no stored sample is priced like the samples of all the others.
                seen = [costs[stratum]] if stratum in costs else costs.values()
                factor = _unthinned(settings.sampling, stratum, count, sampled) * scale / sum(c.samples for c in seen)
                judged = factor * sum(cost.judged for cost in seen)
                cheap = factor * sum(cost.usd["cheap"] for cost in seen)
                strong = factor * sum(cost.usd["strong"] for cost in seen)
                unpriced = factor * sum(c.unpriced_calls["cheap"] + c.unpriced_calls["strong"] * share for c in seen)
                rows.append(
                    EstimateRow(
                        rubric.name, stratum, count * scale, judged, share, cheap, strong * share, strong, unpriced
                    )
                )
    return Estimate(rows, judges, traces, seconds)


def _unthinned(sampling: Sampling, stratum: str, traces: int, sampled: int) -> float:
    rates = {rule.name: rule.rate for rule in sampling.rules} | {FAILED_TOOLS: sampling.failed_tools}
    # Rules and segment minimums can sample more traces than the stratum's own rate does.
    at_least = sampled if sampling.rules or sampling.min_per_segment_per_day else 0
    return max(traces * rates.get(stratum, sampling.successes), at_least)


async def _costs_by_stratum(evaluator: Evaluator, samples: Iterable[Sample]) -> dict[str, JudgingCost]:
    costs: dict[str, JudgingCost] = defaultdict(JudgingCost)
    for sample in samples:
        await costs[sample.stratum].add(evaluator, sample, batch=not evaluator.rubric.urgent)
    return costs


def escalated_share(connection: Connection, rubric: Rubric, judges: Judges) -> float:
    """Returns the share of cheap verdicts that are expected to go to the strong tier, for any reason."""
    if not judges.strong or rubric.check:
        return 0.0
    recent = list(verdicts.find(connection, verdicts.Filter(rubric=rubric.name, rubric_version=rubric.version), 1000))
    judged = [verdict.first for verdict in recent if verdict.first.tier != "code"]
    rule = judges.escalate
    counted = len(judged) >= _ENOUGH_VERDICTS
    unsure = fmean(reason_for_doubt(first, rule) is not None for first in judged) if counted else _UNSURE_SHARE
    return 1 - (1 - unsure) * (1 - rule.bottom_share) * (1 - (rule.audit_share or 0))
