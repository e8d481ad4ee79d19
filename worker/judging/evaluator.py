"""Judges one transcript under one rubric: the cheap tier first, then the strong tier if that is in doubt.

Live traffic and every command that judges go through `Evaluator`. It does not know where a transcript came from, and
it stores nothing. Its caller supplies `ask`, which makes the model calls.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from judgecore.prompt import Prompt, Reply
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.trace import Transcript
from judgecore.verdict import Escalation, Judgment, Tier
from rubrics.rubric import Rubric, masked_rubric
from worker.judging.distilled.judge import DistilledJudge
from worker.judging.escalation import reason_for_doubt
from worker.judging.panel import Ask, ModelTier
from worker.judging.tiers import cascade_version, judge_pair, judge_transcript, tier_version

JudgeMode = Literal[ModelTier, "cascade"]


class Evaluation(NamedTuple):
    """`labels` holds the judgment's label or, for a pair, the winner in each order. None stands for no verdict."""

    judgment: Judgment
    labels: tuple[str | None, ...]
    escalation: Escalation | None = None


@dataclass(frozen=True)
class Evaluator:
    """Where a method is given `answer_b`, it compares the transcript's answer with that one."""

    rubric: Rubric
    judges: Judges

    @classmethod
    def masked(cls, database: Database, settings: Settings, rubric: Rubric) -> Self:
        """Masks the rubric's text, so that it has the same placeholders as the transcripts."""
        return cls(masked_rubric(rubric, keys.masker(database, settings)), settings.judges)

    def version(self, mode: JudgeMode, distilled: str | None = None) -> str:
        if mode == "cascade":
            return cascade_version(self.rubric, self.judges, distilled)
        return tier_version(self.rubric, self.judges, mode)

    async def evaluate(
        self, transcript: Transcript, ask: Ask, modes: Collection[JudgeMode], answer_b: str | None = None
    ) -> dict[JudgeMode, Evaluation]:
        """Returns a result for each of `modes`, and asks no tier twice."""
        results: dict[JudgeMode, Evaluation] = {}
        reason = None
        if "cheap" in modes or "cascade" in modes:
            first = await self.start_cascade(transcript, ask, answer_b)
            results["cheap"] = results["cascade"] = first._replace(escalation=None)
            reason = first.escalation if "cascade" in modes else None
        if reason or "strong" in modes:
            results["strong"] = await self.ask_tier("strong", transcript, ask, answer_b)
        if reason:
            results["cascade"] = results["strong"]._replace(escalation=reason)
        return results

    async def start_cascade(
        self,
        transcript: Transcript,
        ask: Ask,
        answer_b: str | None = None,
        distilled: DistilledJudge | None = None,
    ) -> Evaluation:
        """Returns the cheap tier's result. Its `escalation` is set if it is in doubt and there is a strong tier."""
        if distilled and (judgment := distilled.judgment(transcript)):
            labels: tuple[str | None, ...] = (judgment.label,)
        else:
            judgment, labels, _ = await self.ask_tier("cheap", transcript, ask, answer_b)
        reason = reason_for_doubt(judgment, self.judges.escalate) if self.judges.strong else None
        return Evaluation(judgment, labels, reason)

    async def ask_tier(
        self, tier: ModelTier, transcript: Transcript, ask: Ask, answer_b: str | None = None
    ) -> Evaluation:
        if answer_b is None:
            judgment = await judge_transcript(self.rubric, transcript, self.judges, ask, tier)
            return Evaluation(judgment, (judgment.label,))
        pair = await judge_pair(self.rubric, transcript, transcript.answer, answer_b, tier, self.judges, ask)
        return Evaluation(pair.judgment, (pair.ab, pair.ba))

    async def dry_run(self, tier: ModelTier, transcript: Transcript) -> list[tuple[JudgeModel, Prompt]]:
        """Returns the model calls that the tier would make, without making them."""
        calls = []

        async def record(judge: JudgeModel, prompt: Prompt, _tier: Tier) -> Reply:
            calls.append((judge, prompt))
            return Reply(error="dry_run: not sent")

        if not self.rubric.check:
            await self.ask_tier(tier, transcript, record)
        return calls
