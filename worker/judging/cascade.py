"""Takes one sampled trace through the tiers, under one rubric."""

import dataclasses
import time
from functools import cache, partial

from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.trace import Sample
from judgecore.verdict import STRONG_JUDGE_CHANGED, Judgment, Verdict
from rubrics.masking import masked_rubric
from rubrics.rubric import Rubric
from worker.judging.distilled.judge import Distilled, load_distilled
from worker.judging.escalation import WINDOW, RecentScores, escalation_for
from worker.judging.tiers import Ask, judge_first, judge_strong, judge_version, judges_version
from worker.providers.client import ProviderClient


class Cascade:
    def __init__(self, database: Database, settings: Settings, rubric: Rubric, providers: ProviderClient) -> None:
        self.rubric = masked_rubric(rubric, keys.masker(database, settings))
        self._database = database
        self._judges = settings.judges
        self._providers = providers
        self._version = cache(partial(judges_version, rubric, settings.judges))
        self._strong_version = judge_version(rubric, settings.judges, "strong")
        self._distilled: Distilled | None = None
        with database.read() as connection:
            scores = verdicts.recent_first_scores(connection, rubric.name, rubric.version, WINDOW)
        self._recent = RecentScores(reversed(scores))
        self.refresh()

    def refresh(self) -> None:
        """Picks up a distilled judge that was accepted or withdrawn."""
        self._distilled = load_distilled(self._database, self.rubric, self._judges)

    async def first(self, sample: Sample, batch: bool) -> Verdict:
        """The verdict is pending if it is to be escalated."""
        trace, distilled = sample.trace, self._distilled
        if trace.flaw:
            return self.unscored(sample, trace.flaw)
        first = distilled.judgment(trace.transcript) if distilled else None
        first = first or await judge_first(self.rubric, trace.transcript, self._judges, self._ask(sample, batch))
        verdict = self._verdict(sample, first, distilled)
        if not self._judges.strong:
            return verdict
        key = f"{trace.trace_id}/{self.rubric.name}"
        return dataclasses.replace(verdict, escalation=escalation_for(first, self._judges.escalate, self._recent, key))

    async def strong(self, sample: Sample, pending: Verdict, batch: bool) -> Verdict:
        if not self._judges.strong:
            # The user has taken the strong tier away since this was escalated.
            return dataclasses.replace(pending, escalation=None)
        strong = await judge_strong(self.rubric, sample.trace.transcript, self._judges, self._ask(sample, batch))
        if self._strong_version not in pending.judge_version:
            strong = dataclasses.replace(strong, flags=(*strong.flags, STRONG_JUDGE_CHANGED))
        return dataclasses.replace(pending, strong=strong, judged_at=time.time())

    def unscored(self, sample: Sample, cause: str, pending: Verdict | None = None) -> Verdict:
        if pending:
            return dataclasses.replace(pending, strong=Judgment("strong", error=cause), judged_at=time.time())
        return self._verdict(sample, Judgment("code", error=cause), self._distilled)

    def _ask(self, sample: Sample, batch: bool) -> Ask:
        return partial(self._providers.ask, trace_id=sample.trace.trace_id, batch=batch or not self.rubric.urgent)

    def _verdict(self, sample: Sample, first: Judgment, distilled: Distilled | None) -> Verdict:
        return Verdict(
            trace_id=sample.trace.trace_id,
            span=sample.trace.span,
            rubric=self.rubric.name,
            rubric_version=self.rubric.version,
            judge_version=self._version(distilled.name if distilled else None),
            traced_at=sample.traced_at,
            judged_at=time.time(),
            stratum=sample.stratum,
            sampling_probability=sample.probability,
            first=first,
            segments=sample.segments,
            failed_tools=sample.failed_tools,
            conversation_id=sample.trace.conversation_id,
        )
