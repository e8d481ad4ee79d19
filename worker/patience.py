"""Calls to judges for a command that someone is waiting on, and that has no queue to put work back in."""

import asyncio
import time
from dataclasses import replace

from judgecore.prompt import JudgePaused, JudgeUnavailable, Prompt, Reply
from judgecore.settings.judges import JudgeModel
from judgecore.verdict import Tier
from worker.providers import Providers
from worker.tiers import Ask

# A judge that has never answered is more likely set up wrongly than busy.
FIRST_PATIENCE_SECONDS = 20
PATIENCE_SECONDS = 120
_SUSPECT_TRIES = 3


class PatientCalls:
    """Waits out a judge that is busy or away, for as long as it has answered some call lately."""

    def __init__(self, providers: Providers, concurrency: int) -> None:
        self.spent_usd: float | None = 0.0
        self._providers = providers
        self._slots = asyncio.Semaphore(concurrency)
        self._answered: set[JudgeModel] = set()
        self._failing_since: dict[JudgeModel, float] = {}

    def asker(self, trace_id: str | None) -> Ask:
        return lambda judge, prompt, tier: self._ask(judge, prompt, tier, trace_id)

    async def _ask(self, judge: JudgeModel, prompt: Prompt, tier: Tier, trace_id: str | None) -> Reply:
        suspicions = 0
        while True:
            try:
                async with self._slots:
                    reply = await self._providers.ask(judge, prompt, tier, trace_id=trace_id)
            except JudgeUnavailable as error:
                suspicions += error.suspect
                if suspicions == _SUSPECT_TRIES:
                    return Reply(error=f"unanswered: {error}")
                failing_for = time.monotonic() - self._failing_since.setdefault(judge, time.monotonic())
                patience = PATIENCE_SECONDS if judge in self._answered else FIRST_PATIENCE_SECONDS
                if isinstance(error, JudgePaused) or failing_for >= patience:
                    raise
                await asyncio.sleep(min(error.retry_after, PATIENCE_SECONDS))
            else:
                self._answered.add(judge)
                self._failing_since.pop(judge, None)
                self.spent_usd = _sum(self.spent_usd, reply.cost_usd)
                return replace(reply, cost_usd=_sum(reply.cost_usd, reply.saved_usd))


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other
