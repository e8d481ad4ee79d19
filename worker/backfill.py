"""Judges stored samples again under a rubric's current version. Each keeps the probability it was drawn with."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from judgecore.chunks import chunks
from judgecore.settings.judges import Judges
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs, rejudging
from judgecore.trace import Sample
from rubrics.rubric import Rubric
from worker.judging.dry_run import calls_for
from worker.judging.tiers import ModelTier

_SAMPLES_AT_ONCE = 100


@dataclass
class BackfillPlan:
    """`usd` is what each tier would cost if it judged every trace, leaving out the models in `unpriced`."""

    trace_ids: list[str] = field(default_factory=list)
    skipped: int = 0
    usd: dict[ModelTier, float] = field(default_factory=lambda: {"cheap": 0.0, "strong": 0.0})
    unpriced: set[str] = field(default_factory=set)

    def cost(self, escalated_share: float) -> float:
        return self.usd["cheap"] + escalated_share * self.usd["strong"]


def plan_backfill(
    database: Database,
    judges: Judges,
    rubric: Rubric,
    candidates: Sequence[str],
    batch: bool,
    advance: Callable[[int], None],
) -> BackfillPlan:
    """Keeps the candidates that the rubric applies to, and prices the very prompts that would be sent."""
    plan = BackfillPlan()
    tiers: list[ModelTier] = ["cheap", "strong"] if judges.strong else ["cheap"]

    async def add(sample: Sample) -> None:
        trace = sample.trace
        if not trace.flaw and rubric.skips(trace.transcript, sample.segments):
            plan.skipped += 1
            return
        plan.trace_ids.append(trace.trace_id)
        for tier in () if trace.flaw else tiers:
            for call in await calls_for(rubric, trace.transcript, tier, judges):
                if (cost := call.cost(batch)) is None:
                    plan.unpriced.add(call.judge.model)
                plan.usd[tier] += cost or 0

    async def add_all() -> None:
        for chunk in chunks(candidates, _SAMPLES_AT_ONCE):
            with database.read() as connection:
                for sample in samples.one_by_one(connection, chunk):
                    await add(sample)
            advance(len(chunk))

    asyncio.run(add_all())
    return plan


def queue_backfill(database: Database, rubric: Rubric, plan: BackfillPlan, export: bool, batch: bool) -> None:
    for chunk in chunks(plan.trace_ids):
        with database.write() as connection:
            # They were given up under an earlier version, or they would have a verdict under this one.
            jobs.remove_set_aside(connection, chunk, rubric.name)
            rejudging.withdraw(connection, rubric.name, rubric.version, chunk)
            jobs.add(connection, chunk, [rubric.name], time.time(), export=export, batch=batch, version=rubric.version)
