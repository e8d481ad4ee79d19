"""Runs the evaluator on a sampled trace, one tier at a time, and turns its results into a verdict."""

import time
from dataclasses import replace
from functools import cache, partial

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.trace import Sample
from judgecore.verdict import STRONG_JUDGE_CHANGED, Escalation, Judgment, Verdict
from rubrics.rubric import Rubric
from worker.judging.distilled.judge import DistilledJudge, load_distilled
from worker.judging.escalation import WINDOW, RecentScores, escalation_for
from worker.judging.evaluator import Evaluator
from worker.judging.panel import Ask
from worker.providers.client import ProviderClient


def is_skipped(rubric: Rubric, sample: Sample) -> bool:
    """A trace with a flaw is never skipped, because it must be counted as unscored."""
    return not sample.trace.flaw and bool(rubric.skips(sample.trace.transcript, sample.segments))


class SampleJudge:
    def __init__(self, database: Database, settings: Settings, rubric: Rubric, providers: ProviderClient) -> None:
        self._evaluator = Evaluator.masked(database, settings, rubric)
        self.rubric = self._evaluator.rubric
        self._database = database
        self._providers = providers
        self._version = cache(self._evaluator.version)
        with database.read() as connection:
            scores = verdicts.recent_first_scores(connection, rubric.name, rubric.version, WINDOW)
        self._recent = RecentScores(reversed(scores))
        self.refresh()

    def refresh(self) -> None:
        """Picks up a distilled judge that was accepted or withdrawn."""
        self._distilled = load_distilled(self._database, self.rubric, self._evaluator.judges)

    async def judge(self, sample: Sample) -> Verdict:
        """Runs both steps at once, for a caller that has no job queue."""
        verdict = await self.first(sample, batch=False)
        return await self.strong(sample, verdict, batch=False) if verdict.status == "pending" else verdict

    async def first(self, sample: Sample, batch: bool) -> Verdict:
        """The verdict is pending if the strong tier must be asked next."""
        trace, distilled = sample.trace, self._distilled
        if trace.flaw:
            return self.unscored(sample, trace.flaw)
        escalate = partial(escalation_for, recent=self._recent, key=f"{trace.trace_id}/{self.rubric.name}")
        first = await self._evaluator.start_cascade(
            trace.transcript, self._ask(sample, batch), None, distilled, escalate
        )
        return self._verdict(sample, first.judgment, distilled, first.escalation)

    async def strong(self, sample: Sample, pending: Verdict, batch: bool) -> Verdict:
        if not self._evaluator.judges.strong:
            # The user has removed the strong tier since this trace was escalated.
            return replace(pending, escalation=None)
        strong = (await self._evaluator.ask_tier("strong", sample.trace.transcript, self._ask(sample, batch))).judgment
        if self._version("strong") not in pending.judge_version:
            strong = replace(strong, flags=(*strong.flags, STRONG_JUDGE_CHANGED))
        return replace(pending, strong=strong, judged_at=time.time())

    def unscored(self, sample: Sample, cause: str, pending: Verdict | None = None) -> Verdict:
        if pending:
            return replace(pending, strong=Judgment("strong", error=cause), judged_at=time.time())
        return self._verdict(sample, Judgment("code", error=cause), self._distilled, None)

    def _ask(self, sample: Sample, batch: bool) -> Ask:
        return partial(self._providers.ask, trace_id=sample.trace.trace_id, batch=batch or not self.rubric.urgent)

    def _verdict(
        self, sample: Sample, first: Judgment, distilled: DistilledJudge | None, reason: Escalation | None
    ) -> Verdict:
        return Verdict(
            trace_id=sample.trace.trace_id,
            span=sample.trace.span,
            rubric=self.rubric.name,
            rubric_version=self.rubric.version,
            judge_version=self._version("cascade", distilled.name if distilled else None),
            traced_at=sample.traced_at,
            judged_at=time.time(),
            stratum=sample.stratum,
            sampling_probability=sample.probability,
            first=first,
            escalation=reason,
            segments=sample.segments,
            failed_tools=sample.failed_tools,
            conversation_id=sample.trace.conversation_id,
            user_id=sample.trace.user_id,
            conversation=sample.conversation,
        )
