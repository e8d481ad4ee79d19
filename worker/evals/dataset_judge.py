"""Runs the evaluator over the items of a data set, for `gate`, `compare` and `calibrate`. It stores no verdict."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, get_args

from judgecore.errors import UserError
from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from rubrics.format import Need
from rubrics.rubric import Rubric
from worker.evals.datasets import DatasetItem, in_scope
from worker.judging.evaluator import Evaluation, Evaluator, JudgeMode
from worker.judging.families import is_related
from worker.judging.retry import RetryingCalls
from worker.providers.client import ProviderClient

Choice = Literal[JudgeMode, "held-out"]
# Given a description and a total, a progress bar yields a function that is called as items are done.
ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
_NEEDED_COLUMNS = "the `context`, `reference` or `tool_calls` that it needs"


class DatasetResults(NamedTuple):
    """`spent_usd` is what this run paid, or None where a price is unknown. A judgment's own cost is its list price."""

    by_judge: dict[JudgeMode, list[Evaluation]]
    spent_usd: float | None


@dataclass(frozen=True)
class DatasetJudge:
    settings: Settings
    database: Database
    rubric: Rubric
    progress: ProgressBar = lambda description, total: nullcontext(lambda steps: None)
    # This is told what each run paid, even if the run fails.
    on_spent: Callable[[float | None], None] = lambda usd: None

    def select_judge(self, choice: Choice) -> tuple["DatasetJudge", JudgeMode]:
        """Applies the `--judge` option. The held-out judge takes the place of both tiers."""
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
        """Returns the items that the rubric applies to, and by id the reason why each other item is skipped."""
        if items[0].output_b is not None:
            # Each answer of a pair is the other's reference.
            waived = ("answer", "reference")
        rubric = replace(self.rubric, needs=tuple(need for need in self.rubric.needs if need not in waived))
        skipped = {item.id: reason for item in items if (reason := rubric.skips(item.transcript))}
        if len(skipped) == len(items):
            needed = "the earlier messages to `input`" if rubric.scope == "conversation" else _NEEDED_COLUMNS
            raise UserError(
                f"The rubric {self.rubric.name} applies to none of the items: {skipped[items[0].id]}. "
                f"Add {needed}, or choose another rubric."
            )
        return [item for item in items if item.id not in skipped], skipped

    def judge(self, items: Sequence[DatasetItem], wanted: Collection[JudgeMode]) -> DatasetResults:
        """Raises UserError if a judge stays unavailable, since a result for part of the items would mislead."""
        if not self.rubric.check and (missing := self.settings.judges.missing):
            raise UserError(missing)
        with self.progress(f"Judging with {self.rubric.name}", len(items)) as advance:
            work = self._judge_all(items, wanted, advance)
            if not _inside_event_loop():
                return asyncio.run(work)
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, work).result()

    async def _judge_all(
        self, items: Sequence[DatasetItem], wanted: Collection[JudgeMode], advance: Callable[[int], None]
    ) -> DatasetResults:
        masker = keys.masker(self.database, self.settings)
        evaluator = Evaluator.masked(self.database, self.settings, self.rubric)
        waiting = iter(items)
        done: dict[str, dict[JudgeMode, Evaluation]] = {}

        async def work(calls: RetryingCalls) -> None:
            for item in waiting:
                transcript = masker.transcript(in_scope(item.transcript, self.rubric.scope))
                answer_b = item.output_b and masker.text(item.output_b)
                ask = partial(calls.ask, trace_id=item.trace_id)
                done[item.id] = await evaluator.evaluate(transcript, ask, wanted, answer_b)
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
            finally:
                self.on_spent(calls.spent_usd)
        return DatasetResults({judge: [done[item.id][judge] for item in items] for judge in wanted}, calls.spent_usd)


def _inside_event_loop() -> bool:
    """An event loop is already running when the API is called from a notebook or an async test."""
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
