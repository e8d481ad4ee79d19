"""Judges the items of a file by the same steps as live traffic, and stores no verdict."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, get_args

from judgecore.errors import UserError
from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.verdict import Escalation, Judgment
from rubrics.format import Need
from rubrics.masking import masked_rubric
from rubrics.rubric import Rubric
from worker.evals.datasets import DatasetItem
from worker.judging.escalation import doubt
from worker.judging.families import is_related
from worker.judging.retry import RetryingCalls
from worker.judging.tiers import Ask, ModelTier, judge_first, judge_pair, judge_strong
from worker.providers.client import ProviderClient

Judge = Literal["cheap", "strong", "cascade"]
Choice = Literal[Judge, "held-out"]
# Given a description and a total, it yields a function that is told of each item done.
ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


def no_progress(description: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda steps: None)


class ItemResult(NamedTuple):
    """`labels` has the verdict's label or, for a pair, each order's own winner; None is no verdict.

    The judgment's cost is the list price, even where the reply had been paid for before.
    """

    judgment: Judgment
    labels: tuple[str | None, ...]
    escalation: Escalation | None = None


class ItemResults(NamedTuple):
    """`spent_usd` is what this run paid, or None where a price is unknown."""

    by_judge: dict[Judge, list[ItemResult]]
    spent_usd: float | None


@dataclass(frozen=True)
class DatasetJudge:
    """What judging needs besides the items."""

    settings: Settings
    database: Database
    rubric: Rubric
    progress: ProgressBar = no_progress

    def seat(self, choice: Choice) -> tuple["DatasetJudge", Judge]:
        """The dataset_judge and judge that a user's choice comes to. The held-out judge sits as the only tier."""
        judges = self.settings.judges
        if choice not in get_args(Choice):
            raise UserError(f"There is no judge called {choice!r}. Choose one of {', '.join(get_args(Choice))}.")
        if choice != "held-out":
            return self, choice
        if not judges.held_out:
            raise UserError("No held-out judge is set up. Name a model of another family under judges.held_out.")
        for judge, usual in product(judges.held_out, judges.cheap + judges.strong):
            if is_related(judge, usual.family or usual.model):
                raise UserError(
                    f"The held-out judge {judge.model} is of the same family as {usual.model}, so it would share "
                    "that judge's blind spots. Name a model of another family under judges.held_out."
                )
        alone = judges.changed(cheap=judges.held_out, strong=judges.held_out, panel={})
        return replace(self, settings=self.settings.changed(judges=alone)), "strong"

    def applicable(
        self, items: Sequence[DatasetItem], waived: tuple[Need, ...] = ()
    ) -> tuple[list[DatasetItem], dict[str, str]]:
        """The items that the rubric applies to, and by id the reason for each of the others."""
        if items[0].output_b is not None:
            # Each answer of a pair is the other's reference.
            waived = ("answer", "reference")
        rubric = replace(self.rubric, needs=tuple(need for need in self.rubric.needs if need not in waived))
        skipped = {item.id: reason for item in items if (reason := rubric.skips(item.transcript))}
        if len(skipped) == len(items):
            raise UserError(
                f"The rubric {self.rubric.name} applies to none of the items: {skipped[items[0].id]}. "
                "Add the `context`, `reference` or `tool_calls` that it needs, or choose another rubric."
            )
        return [item for item in items if item.id not in skipped], skipped

    def judge(self, items: Sequence[DatasetItem], wanted: Collection[Judge]) -> ItemResults:
        """Raises UserError, rather than return a part of the items, when a judge stays away."""
        if not self.rubric.check and (missing := self.settings.judges.missing):
            raise UserError(missing)
        with self.progress(f"Judging with {self.rubric.name}", len(items)) as advance:
            work = self._judge_all(items, wanted, advance)
            if not _inside_event_loop():
                return asyncio.run(work)
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, work).result()

    async def _judge_all(
        self, items: Sequence[DatasetItem], wanted: Collection[Judge], advance: Callable[[int], None]
    ) -> ItemResults:
        masker = keys.masker(self.database, self.settings)
        dataset_judge = replace(self, rubric=masked_rubric(self.rubric, masker))
        waiting = iter(items)
        done: dict[str, dict[Judge, ItemResult]] = {}

        async def work(calls: RetryingCalls) -> None:
            for item in waiting:
                masked = replace(
                    item,
                    transcript=masker.transcript(item.transcript),
                    output_b=item.output_b and masker.text(item.output_b),
                )
                done[item.id] = await dataset_judge._judge_item(masked, wanted, calls.asker(item.trace_id))
                advance(1)

        async with ProviderClient(self.settings, self.database) as providers:
            calls = RetryingCalls(providers)
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(self.settings.judges.concurrency, len(items))):
                        group.create_task(work(calls))
            except ExceptionGroup as errors:
                if not isinstance(error := errors.exceptions[0], JudgeUnavailable):
                    raise error from None
                raise UserError(
                    f"{str(error).rstrip('.')}. Stopped after {len(done)} of {len(items)} items, with no result. "
                    "`tracejudge doctor` checks the judges; replies already paid for are kept for the next run."
                ) from None
        return ItemResults({judge: [done[item.id][judge] for item in items] for judge in wanted}, calls.spent_usd)

    async def _judge_item(self, item: DatasetItem, wanted: Collection[Judge], ask: Ask) -> dict[Judge, ItemResult]:
        judges = self.settings.judges
        results: dict[Judge, ItemResult] = {}
        reason = None
        if "cheap" in wanted or "cascade" in wanted:
            results["cheap"] = results["cascade"] = await self._result(item, "cheap", ask)
            if judges.strong and "cascade" in wanted:
                reason = doubt(results["cheap"].judgment, judges.escalate)
        if reason or "strong" in wanted:
            results["strong"] = await self._result(item, "strong", ask)
        if reason:
            results["cascade"] = results["strong"]._replace(escalation=reason)
        return results

    async def _result(self, item: DatasetItem, tier: ModelTier, ask: Ask) -> ItemResult:
        rubric, transcript, judges = self.rubric, item.transcript, self.settings.judges
        if item.output_b is not None:
            judgment, ab, ba = await judge_pair(rubric, transcript, transcript.answer, item.output_b, tier, judges, ask)
            return ItemResult(judgment, (ab, ba))
        judgment = await (judge_first if tier == "cheap" else judge_strong)(rubric, transcript, judges, ask)
        return ItemResult(judgment, (judgment.label,))


def _inside_event_loop() -> bool:
    """As in a notebook or an async test."""
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
