"""Estimates what the providers' prompt caches take off the price of a set of calls."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from judgecore.prompt import Prompt, estimate_tokens, shortest_cached_tokens
from judgecore.settings.judges import JudgeModel
from judgecore.times import DAY
from rubrics.prompt.truncation import byte_size
from worker.budget.prices import price_schedule
from worker.providers.prompt_cache import (
    LEAST_IN_A_BATCH,
    CacheLifetime,
    cache_lifetimes,
    prefix_keys,
    split_prompt,
    takes_cache_marks,
)
from worker.providers.responses import Usage

# A batch's requests run side by side. This is the low end of the range of hit rates that Anthropic states for them.
_BATCH_HIT_SHARE = 0.3


class CacheablePrefix(NamedTuple):
    """`tokens` leaves out those of any shorter prefix that can be cached too."""

    judge: JudgeModel
    key: int
    tokens: int
    batch: bool

    def saving_in_live_traffic(self, calls_per_day: float) -> float:
        """Returns the mean dollars saved on a call, if calls come at random. Live batches are too small to count."""
        if self.batch:
            return 0.0
        lifetimes = cache_lifetimes(self.judge)
        return max(self._saving(each, 1 - math.exp(-calls_per_day * each.seconds / DAY)) for each in lifetimes)

    def saving_in_a_backfill(self, calls: float, concurrency: int) -> float:
        """Returns the mean dollars saved on a call. The first direct calls start together, with nothing to read."""
        lifetime = cache_lifetimes(self.judge)[0]
        if self.batch:
            return self._saving(lifetime, _BATCH_HIT_SHARE) if calls >= LEAST_IN_A_BATCH else 0.0
        return self._saving(lifetime, 1) * (1 - concurrency / calls) if calls > concurrency else 0.0

    def _saving(self, lifetime: CacheLifetime, hit_share: float) -> float:
        if not (prices := price_schedule(self.judge)):
            return 0.0
        plain, read = (prices.cost(Usage(self.tokens, 0, cached), self.batch) for cached in (0, self.tokens))
        return max(plain - hit_share * read - (1 - hit_share) * plain * lifetime.write_price, 0.0)


def cacheable_prefixes(judge: JudgeModel, prompt: Prompt, batch: bool) -> Iterator[CacheablePrefix]:
    if not takes_cache_marks(judge):
        return
    texts, tokens, counted = split_prompt(prompt), 0, 0
    for text, key in zip(texts, prefix_keys(texts), strict=False):
        tokens += estimate_tokens(byte_size(text))
        if tokens >= shortest_cached_tokens(judge.model):
            yield CacheablePrefix(judge, key, tokens - counted, batch)
            counted = tokens
