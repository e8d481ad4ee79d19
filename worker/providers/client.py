"""The client through which all judge calls go. Identical prompts that are in flight together share one call."""

import asyncio
from typing import Self

from judgecore.batching import Batcher
from judgecore.prompt import JudgePaused, Prompt, Reply
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store.database import Database
from worker.providers.admission.circuit_breaker import PAUSE_SECONDS
from worker.providers.admission.control import AdmissionControl, CallRequest
from worker.providers.endpoint import JudgeEndpoint
from worker.providers.sdk_loading import connect


class ProviderClient:
    """Keep one for each event loop, because it holds the connections and each judge's concurrency limit."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._concurrency = settings.judges.concurrency
        self._admission = Batcher(AdmissionControl(settings, database).enter, pause=0.02)
        self._endpoints: dict[JudgeModel, JudgeEndpoint] = {}
        self._connecting = asyncio.Lock()
        self._in_flight: dict[str, asyncio.Future[Reply | None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.api.aclose()

    async def ask(
        self,
        judge: JudgeModel,
        prompt: Prompt,
        tier: str,
        *,
        trace_id: str | None = None,
        fresh: bool = False,
        batch: bool = False,
    ) -> Reply:
        """Returns the judge's reply, or raises JudgeUnavailable if the caller should try again later.

        `tier` is the name under which the cost is recorded.
        `fresh` is for the judge control set: it skips the reply cache and may use the budget set aside for that set.
        `batch` queues the prompt for `advance_batches`, if the provider has a batch API. `trace_id` lets erasure find
        what is stored.
        """
        endpoint = self._endpoints.get(judge) or await self._connect(judge)
        digest = None if fresh else endpoint.identity.digest(prompt)
        batch = batch and endpoint.api.has_batches
        request = CallRequest(judge, endpoint.identity, prompt, tier, digest, trace_id, fresh, batch)
        if digest is None:
            return await endpoint.ask(request)
        while earlier := self._in_flight.get(digest):
            if shared := await asyncio.shield(earlier):
                return shared.reused()
        self._in_flight[digest] = asyncio.get_running_loop().create_future()
        reply = None
        try:
            reply = await endpoint.ask(request)
            return reply
        finally:
            self._in_flight.pop(digest).set_result(reply)

    async def _connect(self, judge: JudgeModel) -> JudgeEndpoint:
        if judge.missing:
            raise JudgePaused(judge.missing, PAUSE_SECONDS)
        async with self._connecting:
            if judge not in self._endpoints:
                self._endpoints[judge] = JudgeEndpoint(await connect(judge), self._admission, self._concurrency)
        return self._endpoints[judge]
