"""Decides which openings of a prompt the provider is asked to cache, and for how long.

Writing to the cache costs more than plain input, so a prefix is marked only while it recurs often enough to repay that.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from judgecore.prompt import Prompt
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from rubrics.prompt.rendering import split_after_agents
from worker.budget.prices import hosted_model, price_schedule

# Prices here are multiples of the price of plain input. Some models charge less than this for a read.
_READ_PRICE = 0.1
# An entry can be read only once the reply to the call that wrote it has begun.
_WRITE_SECONDS = 5
# Each call counts this much less than the next, so the decision rests on about the last twenty.
_DECAY = 0.95
# A prefix is marked once caching would have saved its own price, so one that comes only twice is never written.
_LEAST_SAVING = 1
_MOST_REMEMBERED = 10_000
# A batch's requests run side by side, so a prefix needs this many of them for a write to be read often enough.
LEAST_IN_A_BATCH = 20
_GPT_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_FIRST_GPT_WITH_MARKS = (5, 6)


class CacheLifetime(NamedTuple):
    """An entry lasts for `seconds` after it was last used."""

    seconds: int
    write_price: float


class TextBlock(NamedTuple):
    """Unless `cache_seconds` is 0, the prompt up to the end of this block is marked for caching."""

    text: str
    cache_seconds: int = 0


def takes_cache_marks(judge: JudgeModel) -> bool:
    gpt = _GPT_VERSION.match(hosted_model(judge.model) or "")
    return judge.api == "anthropic" or bool(gpt and tuple(map(int, gpt.groups("0"))) >= _FIRST_GPT_WITH_MARKS)


def cache_lifetimes(judge: JudgeModel) -> list[CacheLifetime]:
    """Lists them shortest first. A lifetime whose price is unknown is left out, or the daily cap would not hold."""
    if judge.api == "openai":
        return [CacheLifetime(1800, 1.25)]
    prices = price_schedule(judge)
    return [CacheLifetime(300, 1.25), *[CacheLifetime(HOUR, 2)] * bool(prices and prices.has_hourly_cache)]


def split_prompt(prompt: Prompt) -> list[str]:
    """Returns the rubric, up to three parts that describe the agents, and the rest. Providers allow four marks."""
    return [prompt.system, *split_after_agents(prompt.user)]


def prefix_keys(texts: Sequence[str]) -> list[int]:
    """Identifies the prefix that ends with each text but the last, which belongs to one trace alone."""
    return list(accumulate(map(hash, texts[:-1]), lambda before, text: hash((before, text))))


class _PrefixHistory:
    """Follows what each lifetime would have saved on one prefix lately, and the entry that was really written."""

    def __init__(self, lifetimes: Sequence[CacheLifetime]) -> None:
        self._savings = dict.fromkeys(lifetimes, 0.0)
        self._would_be_readable_at = dict.fromkeys(lifetimes, 0.0)
        self._seen_at = self._readable_at = self._expires_at = 0.0
        self._seconds = 0

    def mark(self, now: float, at_least: int) -> int:
        """Notes a call, and returns the lifetime to ask for, or 0."""
        self._note(now)
        if now >= self._expires_at:
            best = max(self._savings, key=self._savings.__getitem__)
            self._seconds = max(best.seconds if self._savings[best] > _LEAST_SAVING else 0, at_least)
            self._readable_at = now + _WRITE_SECONDS
        elif now < self._readable_at:
            # Marking it while the first write is under way would pay for a second one.
            return at_least
        self._expires_at = now + self._seconds
        return max(self._seconds, at_least)

    def _note(self, now: float) -> None:
        for lifetime, before in self._savings.items():
            if now - self._seen_at >= lifetime.seconds:
                saving = 1 - lifetime.write_price
                self._would_be_readable_at[lifetime] = now + _WRITE_SECONDS
            elif now >= self._would_be_readable_at[lifetime]:
                saving = 1 - _READ_PRICE
            else:
                continue
            self._savings[lifetime] = before * _DECAY + saving
        self._seen_at = now


class PromptCachePolicy:
    """Marks the prompts of one judge. It sees only its own process's calls, and so errs towards marking too little."""

    def __init__(self, judge: JudgeModel) -> None:
        self._lifetimes = cache_lifetimes(judge)
        self._histories: dict[int, _PrefixHistory] = {}

    def for_call(self, prompt: Prompt, now: float) -> list[TextBlock]:
        texts = split_prompt(prompt)
        blocks = [TextBlock(texts[-1])]
        # Anthropic requires that no mark outlasts an earlier one, so the longest prefix is decided first.
        for text, key in reversed(list(zip(texts, prefix_keys(texts), strict=False))):
            blocks.append(TextBlock(text, self._history(key).mark(now, blocks[-1].cache_seconds)))
        return blocks[::-1]

    def for_control_call(self, prompt: Prompt) -> list[TextBlock]:
        """Always asks for the longest lifetime, since the call must fail if the server rejects any mark."""
        return [TextBlock(prompt.system, self._lifetimes[-1].seconds), TextBlock(prompt.user)]

    def for_batch(self, prompts: Sequence[Prompt]) -> list[list[TextBlock]]:
        split = [(texts, prefix_keys(texts)) for texts in map(split_prompt, prompts)]
        counts = Counter(key for _, keys in split for key in keys)
        seconds = {key: self._lifetimes[0].seconds * (count >= LEAST_IN_A_BATCH) for key, count in counts.items()}
        return [[*map(TextBlock, texts, map(seconds.__getitem__, keys)), TextBlock(texts[-1])] for texts, keys in split]

    def _history(self, key: int) -> _PrefixHistory:
        # Inserting the key again keeps the least recently used one first.
        known = self._histories.pop(key, None)
        history = self._histories[key] = known or _PrefixHistory(self._lifetimes)
        if len(self._histories) > _MOST_REMEMBERED:
            del self._histories[next(iter(self._histories))]
        return history
