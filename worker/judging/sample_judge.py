"""Runs the evaluator on a sampled trace, one tier at a time, and turns its results into a verdict."""

import time
from dataclasses import replace
from functools import cache, partial

from judgecore.fingerprint import request_fingerprint
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import OVERALL, EvaluatorVersion
from judgecore.times import DAY
from judgecore.trace import Sample
from judgecore.verdict import STRONG_JUDGE_CHANGED, Judgment, Verdict
from rubrics.rubric import Rubric
from worker.judging.distilled.judge import DistilledJudge, load_distilled
from worker.judging.escalation import WINDOW, EscalationPolicy
from worker.judging.evaluator import Evaluator
from worker.judging.panel import Ask
from worker.providers.client import ProviderClient

_LEARN_EVERY_SECONDS = 300
_LEARN_FROM_DAYS = 28


def is_skipped(rubric: Rubric, sample: Sample) -> bool:
    """A subject of the rubric's scope that has a flaw is never skipped, because it must be counted as unscored."""
    if rubric.scope != sample.scope:
        return True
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
        self._policy = EscalationPolicy(settings.judges.escalate, reversed(scores))
        self._learned_at = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Picks up a distilled judge that was accepted or withdrawn and, every few minutes, the latest reviews."""
        self._distilled = load_distilled(self._database, self.rubric, self._evaluator.judges)
        now = time.time()
        if (
            self._evaluator.judges.strong
            and not self.rubric.check
            and abs(now - self._learned_at) >= _LEARN_EVERY_SECONDS
        ):
            self._learn(now)
            self._learned_at = now

    def _learn(self, now: float) -> None:
        evaluator = EvaluatorVersion(self.rubric.name, self.rubric.version, self._judge_version(self._distilled))
        today = int(now // DAY)
        first_day = today - _LEARN_FROM_DAYS
        since = first_day * DAY
        wanted = verdicts.Filter(
            rubric=self.rubric.name, rubric_version=self.rubric.version, tier="strong", since=since
        )
        with self._database.read() as connection:
            strong = list(verdicts.find(connection, wanted, WINDOW))
            days = rollups.steps(connection, [evaluator], [OVERALL[0]], since, (today + 1) * DAY, DAY, ["verdicts"])
        self._policy.learn(
            (verdict for verdict in strong if verdict.judge_version == evaluator.judge_version),
            {first_day + day: count for _, _, day, count in days},
        )

    async def judge(self, sample: Sample) -> Verdict:
        """Runs both steps at once, for a caller that has no job queue."""
        verdict = await self.first(sample, batch=False)
        return await self.strong(sample, verdict, batch=False) if verdict.status == "pending" else verdict

    async def first(self, sample: Sample, batch: bool) -> Verdict:
        """The verdict is pending if the strong tier must be asked next."""
        trace, distilled = sample.trace, self._distilled
        if trace.flaw:
            return self.unscored(sample, trace.flaw)
        first = await self._evaluator.start_cascade(trace.transcript, self._ask(sample, batch), None, distilled)
        verdict = self._verdict(sample, first.judgment, distilled)
        if not self._evaluator.judges.strong:
            return verdict
        reason, probability = self._policy.choose(verdict)
        return replace(verdict, escalation=reason, review_probability=probability)

    async def strong(self, sample: Sample, pending: Verdict, batch: bool) -> Verdict:
        if not self._evaluator.judges.strong:
            # The user has removed the strong tier since this trace was escalated.
            return replace(pending, escalation=None, review_probability=0.0)
        strong = (await self._evaluator.ask_tier("strong", sample.trace.transcript, self._ask(sample, batch))).judgment
        if self._version("strong") not in pending.judge_version:
            strong = replace(strong, flags=(*strong.flags, STRONG_JUDGE_CHANGED))
        return replace(pending, strong=strong, judged_at=time.time())

    def unscored(self, sample: Sample, cause: str, pending: Verdict | None = None) -> Verdict:
        if pending:
            return replace(pending, strong=Judgment("strong", error=cause), judged_at=time.time())
        return self._verdict(sample, Judgment("code", error=cause), self._distilled)

    def _ask(self, sample: Sample, batch: bool) -> Ask:
        return partial(self._providers.ask, trace_id=sample.subject_id, batch=batch or not self.rubric.urgent)

    def _judge_version(self, distilled: DistilledJudge | None) -> str:
        return self._version("cascade", distilled.name if distilled else None)

    def _verdict(self, sample: Sample, first: Judgment, distilled: DistilledJudge | None) -> Verdict:
        return Verdict(
            trace_id=sample.trace.trace_id,
            span=sample.trace.span,
            rubric=self.rubric.name,
            rubric_version=self.rubric.version,
            judge_version=self._judge_version(distilled),
            traced_at=sample.traced_at,
            judged_at=time.time(),
            stratum=sample.stratum,
            sampling_probability=sample.probability,
            first=first,
            review_probability=0.0,
            segments=sample.segments,
            failed_tools=sample.failed_tools,
            conversation_id=sample.trace.conversation_id,
            user_id=sample.trace.user_id,
            conversation=sample.conversation,
            request_fingerprint=request_fingerprint(sample.trace.transcript.request),
        )
