"""Calls to judge models."""

from typing import Self

from judgecore.prompt import JudgeUnavailable, Prompt, Reply
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store.database import Database
from judgecore.verdict import Tier
from worker.providers.outcomes import Failure, Fault
from worker.providers.prices import tariff, typical_usage
from worker.providers.wire import Api, connect


class Providers:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._apis: dict[JudgeModel, Api] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for api in self._apis.values():
            await api.client.close()

    async def ask(
        self,
        judge: JudgeModel,
        prompt: Prompt,
        tier: Tier,
        *,
        trace_id: str | None = None,
        fresh: bool = False,
        batch: bool = False,
    ) -> Reply:
        api = self._apis.get(judge) or self._apis.setdefault(judge, await connect(judge))
        outcome = await api.send(prompt, api.styles[0])
        if isinstance(outcome, Failure):
            if outcome.fault is Fault.UNFIT:
                return Reply(error=outcome.detail)
            raise JudgeUnavailable(f"The judge {judge.name} {outcome.detail}", outcome.retry_after or 1)
        usage, prices = outcome.usage or typical_usage(prompt), tariff(judge)
        return Reply(outcome.text, outcome.error, usage.input, usage.output, prices and prices.cost(usage))
