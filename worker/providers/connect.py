"""Loads a provider's SDK. That takes a second, so it is done only when needed, and off the event loop."""

import asyncio
import importlib
from typing import TYPE_CHECKING

from judgecore.settings.judges import JudgeModel
from worker.providers.prices import tariff

if TYPE_CHECKING:
    from worker.providers.wire import Api


async def connect(judge: JudgeModel) -> "Api":
    return await asyncio.to_thread(_load, judge)


def _load(judge: JudgeModel) -> "Api":
    tariff(judge)  # The price list, too, is slow to load the first time.
    api: Api = importlib.import_module(f"worker.providers.{judge.provider}_api").ProviderApi(judge)
    return api
