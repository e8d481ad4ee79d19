"""Calls to judges for a command that someone is waiting on, and that has no queue to put work back in."""

import asyncio
import time
from collections import defaultdict
from dataclasses import replace

from judgecore.prompt import JudgePaused, JudgeUnavailable, Prompt, Reply
from judgecore.settings.judges import JudgeModel
from judgecore.verdict import Tier
from worker.judging.tiers import Ask
from worker.providers.client import ProviderClient

# A judge that has never answered is more likely set up wrongly than busy.
FIRST_PATIENCE_SECONDS = 20
PATIENCE_SECONDS = 120
_SUSPECT_TRIES = 3


class RetryingCalls:
    """Waits out a judge that is busy or away, for as long as it has answered some call lately."""

    def __init__(self, providers: ProviderClient) -> None:
        self.spent_usd: float | None = 0.0
        self._providers = providers
        self._answered: set[JudgeModel] = set()
        self._failing_since: dict[JudgeModel, float] = {}
        # When each call still under way began, oldest first.
        self._under_way: dict[JudgeModel, list[float]] = defaultdict(list)

    def asker(self, trace_id: str | None) -> Ask:
        return lambda judge, prompt, tier: self._ask(judge, prompt, tier, trace_id)

    async def _ask(self, judge: JudgeModel, prompt: Prompt, tier: Tier, trace_id: str | None) -> Reply:
        suspicions = 0
        while True:
            try:
                reply = await self._try(judge, prompt, tier, trace_id)
            except JudgeUnavailable as error:
                suspicions += error.suspect
                if suspicions == _SUSPECT_TRIES:
                    return Reply(error=f"unanswered: {error}")
                # A suspect prompt means that the judge has just answered another.
                if isinstance(error, JudgePaused) or (not error.suspect and self._has_stayed_away(judge)):
                    raise
                await asyncio.sleep(min(error.retry_after, PATIENCE_SECONDS))
            else:
                self._answered.add(judge)
                self._failing_since.pop(judge, None)
                self.spent_usd = _sum(self.spent_usd, reply.cost_usd)
                return replace(reply, cost_usd=_sum(reply.cost_usd, reply.saved_usd))

    async def _try(self, judge: JudgeModel, prompt: Prompt, tier: Tier, trace_id: str | None) -> Reply:
        self._under_way[judge].append(began := time.monotonic())
        try:
            return await self._providers.ask(judge, prompt, tier, trace_id=trace_id)
        finally:
            self._under_way[judge].remove(began)

    def _has_stayed_away(self, judge: JudgeModel) -> bool:
        now = time.monotonic()
        since = self._failing_since.setdefault(judge, now)
        # A slow judge turns calls away while it works on an earlier one, which its own timeout bounds.
        if self._under_way[judge] and self._under_way[judge][0] < since:
            return False
        return now - since >= (PATIENCE_SECONDS if judge in self._answered else FIRST_PATIENCE_SECONDS)


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other
