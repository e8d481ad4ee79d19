"""Judges stored samples again under a rubric's current version. Each keeps its sampling probability."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from judgecore.chunks import chunks
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import backfill, jobs, rejudging
from rubrics.rubric import Rubric
from worker.budget.estimate import JudgingCost, escalated_share
from worker.judging.evaluator import Evaluator
from worker.judging.sample_judge import is_skipped

_SAMPLES_AT_ONCE = 100


@dataclass
class BackfillPlan:
    """`trace_ids` are subject ids."""

    trace_ids: list[str] = field(default_factory=list)
    escalated_share: float = 0.0
    cost: JudgingCost = field(default_factory=JudgingCost)

    @property
    def skipped(self) -> int:
        return self.cost.samples - len(self.trace_ids)


def plan_backfill(
    database: Database, evaluator: Evaluator, candidates: Sequence[str], batch: bool, advance: Callable[[int], None]
) -> BackfillPlan:
    """Keeps the candidates that the rubric applies to, and prices them as `estimate` does."""
    plan = BackfillPlan()

    async def add_all() -> None:
        for chunk in chunks(candidates, _SAMPLES_AT_ONCE):
            with database.read() as connection:
                for sample in samples.one_by_one(connection, chunk):
                    if backfill.is_outdated(connection, sample):
                        continue
                    await plan.cost.add(evaluator, sample, batch)
                    if not is_skipped(evaluator.rubric, sample):
                        plan.trace_ids.append(sample.subject_id)
            advance(len(chunk))

    asyncio.run(add_all())
    with database.read() as connection:
        plan.escalated_share = escalated_share(connection, evaluator.rubric, evaluator.judges, plan.cost.judged_per_day)
    return plan


def queue_backfill(database: Database, rubric: Rubric, plan: BackfillPlan, export: bool, batch: bool) -> None:
    for chunk in chunks(plan.trace_ids):
        with database.write() as connection:
            # These jobs were set aside under an earlier version, or the traces would have a verdict under this one.
            jobs.remove_set_aside(connection, chunk, rubric.name)
            rejudging.withdraw(connection, rubric.name, rubric.version, chunk)
            jobs.add(connection, chunk, [rubric.name], time.time(), export=export, batch=batch, version=rubric.version)
