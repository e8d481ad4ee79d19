"""Finds out what a tier would be asked, by judging with nobody to answer."""

from judgecore.prompt import Prompt, Reply
from judgecore.settings.judges import JudgeModel, Judges
from judgecore.trace import Transcript
from judgecore.verdict import Tier
from rubrics.rubric import Rubric
from worker.tiers import ModelTier, judge_first, judge_strong


async def calls_for(
    rubric: Rubric, transcript: Transcript, tier: ModelTier, judges: Judges
) -> list[tuple[JudgeModel, Prompt]]:
    """Empty where the verdict needs no model."""
    calls = []

    async def note(judge: JudgeModel, prompt: Prompt, _tier: Tier) -> Reply:
        calls.append((judge, prompt))
        return Reply(error="rehearsal: not sent")

    if not rubric.check:
        await (judge_first if tier == "cheap" else judge_strong)(rubric, transcript, judges, note)
    return calls
