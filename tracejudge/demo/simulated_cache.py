"""The simulated provider's prompt cache, which follows the rules that Anthropic and OpenAI publish."""

import hashlib
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from judgecore.prompt import estimate_tokens, shortest_cached_tokens

JsonBody = dict[str, Any]

_MARK = {"anthropic": "cache_control", "openai": "prompt_cache_breakpoint"}
# The first of each provider's lifetimes is its default.
_SECONDS = {"anthropic": {"5m": 300, "1h": 3600}, "openai": {"30m": 1800}}
_MOST_MARKS = 4
_OPENAI_WITH_MARKS = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class CacheUse(NamedTuple):
    """Token counts. `written` includes `written_for_an_hour`."""

    read: int = 0
    written: int = 0
    written_for_an_hour: int = 0


class MarkedPrefix(NamedTuple):
    key: bytes
    tokens: int
    seconds: int


class _Entry(NamedTuple):
    readable_at: float
    expires_at: float
    seconds: int


def marked_prefixes(provider: str, body: JsonBody) -> list[MarkedPrefix]:
    """Lists those that are long enough to cache, shortest first. Raises an error for marks that the API rejects."""
    # A change of model, schema or effort makes a new entry.
    settings = [body.get(name) for name in ("model", "output_config", "response_format", "reasoning_effort")]
    digest, size, prefixes = hashlib.sha1(repr(settings).encode(), usedforsecurity=False), 0, []
    lifetimes = _SECONDS[provider]
    for block in _blocks(body):
        digest.update((text := block["text"].encode()) + b"\0")
        size += len(text)
        if mark := block.get(_MARK[provider]):
            seconds = lifetimes[mark.get("ttl", next(iter(lifetimes)))]
            prefixes.append(MarkedPrefix(digest.digest(), estimate_tokens(size), seconds))
    asked = [prefix.seconds for prefix in prefixes]
    if len(asked) > _MOST_MARKS or asked != sorted(asked, reverse=True):
        raise ValueError("there may be four cache marks, and none may outlast an earlier one")
    is_explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
    if provider == "openai" and _OPENAI_WITH_MARKS.match(body["model"]) and not is_explicit:
        prefixes.append(MarkedPrefix(digest.digest(), estimate_tokens(size), lifetimes["30m"]))
    shortest = shortest_cached_tokens(body["model"])
    return [prefix for prefix in prefixes if prefix.tokens >= shortest]


def _blocks(body: JsonBody) -> Iterator[JsonBody]:
    for content in (body.get("system", []), *(message["content"] for message in body["messages"])):
        yield from [{"text": content}] if isinstance(content, str) else content


class SimulatedCache:
    """It never loses an entry early, as a real provider sometimes does."""

    def __init__(self) -> None:
        self._entries: dict[bytes, _Entry] = {}

    def use(self, prefixes: list[MarkedPrefix], reply_seconds: float) -> CacheUse:
        """Reads the longest prefix that is cached, and writes the longer ones, which can be read after the reply."""
        now, read = time.time(), 0
        for key, tokens, seconds in prefixes:
            entry = self._entries.get(key)
            if entry is None or entry.expires_at <= now:
                entry = _Entry(now + reply_seconds, now, seconds)
            elif entry.readable_at <= now:
                read = tokens
            self._entries[key] = entry._replace(expires_at=now + entry.seconds)
        written = [(tokens - read, seconds) for _, tokens, seconds in prefixes if tokens > read]
        return CacheUse(
            read,
            max((tokens for tokens, _ in written), default=0),
            max((tokens for tokens, seconds in written if seconds == _SECONDS["anthropic"]["1h"]), default=0),
        )
