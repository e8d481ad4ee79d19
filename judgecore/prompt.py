"""The prompt that is sent to a model provider, its reply, and the errors for a call that must wait."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

# Anthropic states this ratio for its current tokenizer. For one with longer tokens, estimates err on the high side.
BYTES_PER_TOKEN = 2.5

# How an error begins when the provider's safety filter stopped the call. Repeated hits can suspend the account.
FLAGGED = "refusal: flagged by the provider's safety filter"


def is_flagged(error: str | None) -> bool:
    return error is not None and error.startswith(FLAGGED)


def estimate_tokens(text_bytes: int) -> int:
    return round(text_bytes / BYTES_PER_TOKEN)


def total_usd(costs: Collection[float | None]) -> float | None:
    """The total is unknown, and so None, if any of the costs is."""
    return None if None in costs else sum(filter(None, costs), 0.0)


def shortest_cached_tokens(model: str) -> int:
    """Providers ignore a cache mark that has fewer tokens than this before it."""
    if re.search(r"claude-(haiku-4-5|opus-4-[56])", model):
        return 4096
    return 512 if re.search(r"claude-[a-z]+-5-", model) else 1024


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Both providers' strict modes need a closed object, with every key required."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def list_schema(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


@dataclass(frozen=True)
class Prompt:
    """`system` is the rubric, the same for every trace and so cacheable. `schema` is the JSON schema of the reply."""

    system: str
    user: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """`error`, as "code: detail", marks a call that would fail the same way again, such as a refusal or overflow.

    A reply that was paid for before costs nothing, and `saved_usd` is what it cost then. None is an unknown price.
    """

    text: str = ""
    error: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    saved_usd: float | None = 0.0

    def reused(self) -> "Reply":
        return replace(self, cost_usd=0.0, saved_usd=self.saved_usd if self.cost_usd == 0 else self.cost_usd)


class JudgeUnavailable(Exception):
    """The call could not be made or finished just now, and the work should be kept for `retry_after` seconds.

    `suspect` means that the judge is answering other calls, so this prompt may be the cause.
    """

    def __init__(self, reason: str, retry_after: float, suspect: bool = False) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.suspect = suspect


class JudgePaused(JudgeUnavailable):
    """Waiting a little will not help: the key is bad, the credit or the day's cap is spent, or the model is gone."""


class AwaitingBatch(JudgeUnavailable):
    """The prompt is queued for a batch API, which may take a day to answer."""
