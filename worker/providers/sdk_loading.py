"""Loads a provider's SDK. That takes a second, so it is done only when needed, and off the event loop."""

import asyncio
import resource
from typing import TYPE_CHECKING

from judgecore.settings.judges import JudgeModel
from worker.budget.prices import with_known_context

if TYPE_CHECKING:
    from worker.providers.base import ProviderBase

# Each call in flight takes a socket, and many systems start a process with room for 256 or 1,024.
_OPEN_FILES = 10_240


async def connect(judge: JudgeModel) -> "ProviderBase":
    return await asyncio.to_thread(_load, judge)


def _load(judge: JudgeModel) -> "ProviderBase":
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 < hard < _OPEN_FILES else _OPEN_FILES, hard))
    # This loads the price list, which is also slow the first time.
    judge = with_known_context(judge)
    if judge.cloud and judge.api == "anthropic":
        from worker.providers.clouds.claude import CLAUDE_APIS

        return CLAUDE_APIS[judge.provider](judge)
    if judge.cloud:
        from worker.providers.clouds.chat_completions import ChatOnAzureOrVertex, ChatOnBedrock

        return ChatOnBedrock(judge) if judge.provider == "bedrock" else ChatOnAzureOrVertex(judge)
    if judge.provider == "anthropic":
        from worker.providers.anthropic_api import AnthropicApi

        return AnthropicApi(judge)
    from worker.providers.openai_api import OpenAiApi

    return OpenAiApi(judge)
