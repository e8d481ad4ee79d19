"""What calls cost. Rates come from the judge's `price`, else from the genai-prices package."""

import time
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from judgecore.prompt import Prompt
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from worker.providers.outcomes import Usage

BATCH_DISCOUNT = 0.5
# Assumed where nothing has been counted: agent transcripts are dense with JSON, and replies include some thinking.
BYTES_PER_TOKEN = 3.5
TYPICAL_OUTPUT_TOKENS = 300
# What a provider may add to a prompt: role marks, and its own instructions for structured output.
_OVERHEAD_TOKENS = 500


class Rates(NamedTuple):
    """Dollars per million tokens, for every token of a call whose input is longer than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float


class Tariff:
    """genai-prices takes longer to price a call than we take to make one, so its rates are read out once."""

    def __init__(self, *rates: Rates) -> None:
        self._highest_first = sorted(rates, reverse=True)

    def cost(self, usage: Usage, batch: bool = False) -> float:
        rates = next(rates for rates in self._highest_first if usage.input > rates.above)
        plain = max(usage.input - usage.cache_read - usage.cache_write, 0)
        cached = usage.cache_read * rates.cache_read + usage.cache_write * rates.cache_write
        return (plain * rates.input + cached + usage.output * rates.output) / 1e6 * (BATCH_DISCOUNT if batch else 1)

    def most(self, prompt_bytes: int, max_output_tokens: int, batch: bool = False) -> float:
        """A bound that holds for any text, since no token is shorter than a byte."""
        tokens = prompt_bytes + _OVERHEAD_TOKENS
        return max(self.cost(Usage(tokens, max_output_tokens, 0, written), batch) for written in (0, tokens))


def tariff(judge: JudgeModel) -> Tariff | None:
    """None when the model's price is unknown."""
    if price := judge.price:
        cached = price.input if price.cached is None else price.cached
        return Tariff(Rates(-1, price.input, price.output, cached, price.input))
    # Published prices change by date, and some by the hour of the day.
    return _published(judge.provider, judge.model, judge.address, int(time.time() // HOUR))


@lru_cache(maxsize=64)
def _published(provider: str, model: str, address: str | None, _hour: int) -> Tariff | None:
    import genai_prices

    # An address that is not a known seller's is taken for a gateway to the provider.
    sellers: list[dict[str, Any]] = [{"provider_api_url": address}] if address else []
    for seller in [*sellers, {"provider_id": provider}]:
        try:
            prices = genai_prices.calc_price(genai_prices.Usage(), model, **seller).model_price
        except LookupError:
            continue
        if prices.input_mtok is None or prices.output_mtok is None:
            return None
        cache = (
            prices.input_mtok if rate is None else rate for rate in (prices.cache_read_mtok, prices.cache_write_mtok)
        )
        columns = [_steps(rate) for rate in (prices.input_mtok, prices.output_mtok, *cache)]
        return Tariff(
            *(
                Rates(above, *(steps[max(start for start in steps if start <= above)] for steps in columns))
                for above in set().union(*columns)
            )
        )
    return None


def _steps(rate: Any) -> dict[int, float]:
    tiers = getattr(rate, "tiers", ())
    return {-1: float(getattr(rate, "base", rate))} | {tier.start: float(tier.price) for tier in tiers}


def prompt_bytes(prompt: Prompt) -> int:
    return len(orjson.dumps(prompt))


def typical_usage(prompt: Prompt) -> Usage:
    return Usage(round(prompt_bytes(prompt) / BYTES_PER_TOKEN), TYPICAL_OUTPUT_TOKENS)


def estimate_cost(judge: JudgeModel, prompt: Prompt, *, batch: bool = False) -> float | None:
    """The likely price of one call in dollars, or None when the model's price is unknown."""
    known = tariff(judge)
    return known.cost(typical_usage(prompt), batch) if known else None
