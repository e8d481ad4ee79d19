"""A dry run: the daily bill for the traffic seen lately, from the very prompts that would be sent. Calls no model."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from sqlalchemy import Connection

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.judges import Judges, default_judges
from judgecore.settings.sampling import FAILED_TOOLS, Sampling
from judgecore.store.database import Database
from judgecore.store.ingest import recent_traffic
from judgecore.store.verdicts import verdicts
from judgecore.times import DAY
from judgecore.trace import Sample
from rubrics.loader import load_rubrics
from rubrics.rubric import Rubric
from worker.judging.dry_run import calls_for
from worker.judging.escalation import doubt
from worker.judging.tiers import ModelTier

# Assumed until there are enough verdicts to count.
UNSURE_SHARE = 0.05
_ENOUGH_VERDICTS = 200
_SAMPLES = 400
_SHORTEST_SECONDS = 60


@dataclass(frozen=True, slots=True)
class EstimateRow:
    """One rubric over one stratum, for a day without thinning. Calls of unknown price are left out of the dollars."""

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


def estimate_bill(database: Database, settings: Settings, since: float, traces_per_day: int | None) -> Estimate:
    """With no judge set up, it prices the models that a key would bring."""
    judges = settings.judges if settings.judges.cheap else default_judges(settings.judges)
    rows = []
    with database.read() as connection:
        times = [sample.traced_at for sample in recent_traffic.some_samples(connection, since, _SAMPLES)]
        if not times:
            raise UserError(
                "No sampled trace is stored for that time. Send traffic to `tracejudge serve`, which without an API "
                "key samples and spends nothing, or look further back with --since."
            )
        # The counts of traffic reach further back than the transcripts, whose times give the length of the window.
        since = min(times)
        strata, seconds = recent_traffic.strata(connection, since), recent_traffic.span_seconds(connection, since)
        traces = sum(count for count, _ in strata.values())
        if not traces_per_day and seconds < _SHORTEST_SECONDS:
            raise UserError("The stored traces span under a minute, which gives no daily rate. Add --traces-per-day.")
        scale = traces_per_day / traces if traces_per_day else DAY / seconds
        for rubric in load_rubrics(settings).values():
            calls = asyncio.run(_rehearse(rubric, judges, recent_traffic.some_samples(connection, since, _SAMPLES)))
            share = _escalated_share(connection, rubric, judges)
            for stratum, (count, sampled) in sorted(strata.items()):
                drawn = _unthinned(settings.sampling, stratum, count, sampled) * scale
                seen = calls.get(stratum) or [each for some in calls.values() for each in some]
                applies, cheap, cheap_unpriced, strong, strong_unpriced = (
                    drawn * fmean(each) for each in zip(*seen, strict=True)
                )
                unpriced = cheap_unpriced + strong_unpriced * share
                rows.append(
                    EstimateRow(
                        rubric.name, stratum, count * scale, applies, share, cheap, strong * share, strong, unpriced
                    )
                )
    return Estimate(rows, judges, traces, seconds)


def _unthinned(sampling: Sampling, stratum: str, traces: int, sampled: int) -> float:
    rates = {rule.name: rule.rate for rule in sampling.rules} | {FAILED_TOOLS: sampling.failed_tools}
    # These can draw more than the stratum's own rate does.
    at_least = sampled if sampling.rules or sampling.min_per_segment_per_day else 0
    return max(traces * rates.get(stratum, sampling.successes), at_least)


async def _rehearse(rubric: Rubric, judges: Judges, samples: Iterable[Sample]) -> dict[str, list[list[float]]]:
    """By stratum, for each sample: whether the rubric applies, then each tier's dollars and unpriced calls."""
    tiers: tuple[ModelTier, ...] = ("cheap", "strong")
    found = defaultdict(list)
    for sample in samples:
        transcript = sample.trace.transcript
        applies = not (sample.trace.flaw or rubric.skips(transcript, sample.segments))
        figures = [float(applies)]
        for tier in tiers:
            calls = await calls_for(rubric, transcript, tier, judges) if applies and getattr(judges, tier) else []
            costs = [call.cost(batch=not rubric.urgent) for call in calls]
            figures += [sum(filter(None, costs)), costs.count(None)]
        found[sample.stratum].append(figures)
    return found


def _escalated_share(connection: Connection, rubric: Rubric, judges: Judges) -> float:
    if not judges.strong or rubric.check:
        return 0.0
    recent = list(verdicts.find(connection, verdicts.Filter(rubric=rubric.name, rubric_version=rubric.version), 1000))
    judged = [verdict.first for verdict in recent if verdict.first.tier != "code"]
    rule = judges.escalate
    counted = len(judged) >= _ENOUGH_VERDICTS
    unsure = fmean(doubt(first, rule) is not None for first in judged) if counted else UNSURE_SHARE
    return 1 - (1 - unsure) * (1 - rule.bottom_share) * (1 - rule.audit_share)
