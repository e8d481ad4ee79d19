"""Finds out what a tier would be asked, by judging with nobody to answer."""

from typing import NamedTuple

from judgecore.prompt import Prompt, Reply
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.trace import Transcript
from judgecore.verdict import Tier
from rubrics.rubric import Rubric
from worker.budget.prices import estimate_cost
from worker.judging.tiers import ModelTier, judge_first, judge_strong


class PlannedCall(NamedTuple):
    judge: JudgeModel
    prompt: Prompt

    def cost(self, batch: bool) -> float | None:
        """A server other than the provider's own may have no batch API, and is then called directly."""
        return estimate_cost(self.judge, self.prompt, batch=batch and not self.judge.is_elsewhere)


async def calls_for(rubric: Rubric, transcript: Transcript, tier: ModelTier, judges: Judges) -> list[PlannedCall]:
    """Empty where the verdict needs no model."""
    calls = []

    async def note(judge: JudgeModel, prompt: Prompt, _tier: Tier) -> Reply:
        calls.append(PlannedCall(judge, prompt))
        return Reply(error="rehearsal: not sent")

    if not rubric.check:
        await (judge_first if tier == "cheap" else judge_strong)(rubric, transcript, judges, note)
    return calls
