"""Decides how long to wait for a judge that is unavailable, and when to give up."""

import asyncio
import time
from collections import defaultdict
from dataclasses import replace

from judgecore.prompt import JudgePaused, JudgeUnavailable, Prompt, Reply, total_usd
from judgecore.settings.judges import JudgeModel
from worker.providers.client import ProviderClient

# A judge that has never answered is more likely set up wrongly than busy, so it gets less time.
FIRST_ANSWER_TIMEOUT_SECONDS = 20
_OUTAGE_TIMEOUT_SECONDS = 120
_LONGEST_BACKOFF_SECONDS = 300
_SUSPECT_TRIES = 3


class Outage:
    """Times a run of failures. It begins when it is first consulted, and lasts until `end` is called."""

    def __init__(self) -> None:
        self._began: float | None = None

    def began(self) -> float:
        self._began = self._began or time.monotonic()
        return self._began

    def end(self) -> None:
        self._began = None

    def backoff(self, work_age: float) -> float:
        """The wait grows with the outage, so that a growing backlog is not retried over and over."""
        began = self.began()
        return min((time.monotonic() - began) / 10, work_age / 10, _LONGEST_BACKOFF_SECONDS)

    def should_give_up(self, error: Exception, timeout: float) -> bool:
        return isinstance(error, JudgePaused) or self.began() + timeout <= time.monotonic()


class RetryingCalls:
    """Retries model calls in place, for callers that have no job queue to put the work back in."""

    def __init__(self, providers: ProviderClient, fresh: bool = False) -> None:
        self.spent_usd: float | None = 0.0
        self._providers = providers
        self._fresh = fresh
        self._timeouts: dict[JudgeModel, float] = {}
        self._outages: dict[JudgeModel, Outage] = defaultdict(Outage)
        # These are the start times of the calls in flight, oldest first.
        self._in_flight: dict[JudgeModel, list[float]] = defaultdict(list)

    async def ask(self, judge: JudgeModel, prompt: Prompt, tier: str, trace_id: str | None) -> Reply:
        """The reply's cost is its list price, even if it came from the cache. `spent_usd` counts what was paid."""
        suspect_failures = 0
        while True:
            try:
                reply = await self._try(judge, prompt, tier, trace_id)
            except JudgeUnavailable as error:
                # A suspect prompt is no outage, since the judge has just answered another prompt.
                suspect_failures += error.suspect
                if suspect_failures == _SUSPECT_TRIES:
                    return Reply(error=f"unanswered: {error}")
                if not error.suspect and self._outages[judge].should_give_up(error, self._timeout(judge)):
                    raise
                await asyncio.sleep(min(error.retry_after, _OUTAGE_TIMEOUT_SECONDS))
            else:
                self._timeouts[judge] = _OUTAGE_TIMEOUT_SECONDS
                self._outages[judge].end()
                self.spent_usd = total_usd([self.spent_usd, reply.cost_usd])
                return replace(reply, cost_usd=total_usd([reply.cost_usd, reply.saved_usd]))

    async def _try(self, judge: JudgeModel, prompt: Prompt, tier: str, trace_id: str | None) -> Reply:
        self._in_flight[judge].append(began := time.monotonic())
        try:
            return await self._providers.ask(judge, prompt, tier, trace_id=trace_id, fresh=self._fresh)
        finally:
            self._in_flight[judge].remove(began)

    def _timeout(self, judge: JudgeModel) -> float:
        # A slow judge turns calls away while it works on an earlier one, which has a timeout of its own.
        if self._in_flight[judge] and self._in_flight[judge][0] < self._outages[judge].began():
            return float("inf")
        return self._timeouts.get(judge, FIRST_ANSWER_TIMEOUT_SECONDS)
