"""Prices model calls. Rates come from the judge's `price`, or else from the genai-prices package."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from judgecore.prompt import Prompt, estimate_tokens
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from worker.providers.responses import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

BATCH_DISCOUNT = 0.5
# This reply length, which includes some thinking, is assumed where none has been measured.
TYPICAL_OUTPUT_TOKENS = 300
# A provider may add this much to a prompt, for role markers and its instructions for structured output.
_OVERHEAD_TOKENS = 500
_REGIONAL_FACTOR = 1.1
# These are the names that genai-prices has for the clouds.
_SELLERS = {"bedrock": "aws", "vertex": "google", "foundry": "azure"}
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|amazon|openai|meta|mistral|cohere|deepseek|qwen)\.[a-z]")


class Rates(NamedTuple):
    """Dollars per million tokens, for every token of a call whose input is longer than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class PriceSchedule:
    """One model's rates. They are copied out of genai-prices once, because it is too slow to use for each call."""

    def __init__(self, *rates: Rates) -> None:
        self._highest_first = sorted(rates, reverse=True)
        # Above this number of input tokens, if there is one, every token of a call costs more.
        self.first_step = min((each.above for each in rates if each.above > 0), default=None)
        self.has_hourly_cache = any(each.cache_write_1h > each.cache_write for each in rates)

    def cost(self, usage: Usage, batch: bool = False) -> float:
        rates = next(rates for rates in self._highest_first if usage.input > rates.above)
        plain = max(usage.input - usage.cache_read - usage.cache_write, 0)
        cached = usage.cache_read * rates.cache_read + usage.cache_write * rates.cache_write
        cached += usage.cache_write_1h * (rates.cache_write_1h - rates.cache_write)
        return (plain * rates.input + cached + usage.output * rates.output) / 1e6 * (BATCH_DISCOUNT if batch else 1)

    def most(self, prompt_bytes: int, max_output_tokens: int, batch: bool = False, hourly_bytes: int = 0) -> float:
        """Returns the highest possible cost of a call. It holds for any text, since no token is shorter than a byte.

        `hourly_bytes` is how much of the prompt may be cached for an hour.
        """
        tokens, hourly = prompt_bytes + _OVERHEAD_TOKENS, hourly_bytes and hourly_bytes + _OVERHEAD_TOKENS
        usages = Usage(tokens, max_output_tokens), Usage(tokens, max_output_tokens, 0, tokens, hourly)
        return max(self.cost(usage, batch) for usage in usages)


def price_schedule(judge: JudgeModel) -> PriceSchedule | None:
    """Returns the judge's prices, or None when they are unknown."""
    if price := judge.price:
        cached = price.input if price.cached is None else price.cached
        return PriceSchedule(Rates(-1, price.input, price.output, cached, price.input, price.input))
    # Published prices change by date, and some by the hour of the day.
    return _published(judge.provider, judge.model, judge.address, _surcharge(judge), int(time.time() // HOUR))


def _surcharge(judge: JudgeModel) -> float:
    """genai-prices has Bedrock's regional prices, but only the global ones of OpenAI and of Claude on Vertex."""
    if judge.provider == "vertex":
        is_regional = judge.api == "anthropic" and judge.cloud_setting("region") != "global"
    else:
        is_regional = (judge.address or "").lower().startswith("https://eu.api.openai.com")
    return _REGIONAL_FACTOR if is_regional else 1


def with_known_context(judge: JudgeModel) -> JudgeModel:
    """Lowers a `context_tokens` that the user did not set to the model's context, and to below its first price step."""
    if "context_tokens" in judge.model_fields_set:
        return judge
    listed, prices = _listed(judge.provider, judge.model, judge.address), price_schedule(judge)
    most = judge.context_tokens
    if listed and listed.context_window:
        most = min(most, listed.context_window)
    if prices and prices.first_step:
        # The margin is for text whose tokens are shorter than estimated.
        most = min(most, prices.first_step * 9 // 10)
    return judge if most == judge.context_tokens else judge.changed(context_tokens=most)


@lru_cache(maxsize=64)
def _published(provider: str, model: str, address: str | None, factor: float, _hour: int) -> PriceSchedule | None:
    listed = _listed(provider, model, address)
    prices = listed and listed.get_prices(datetime.now(UTC))
    if not prices or prices.input_mtok is None or prices.output_mtok is None:
        return None
    read, write = (prices.input_mtok if r is None else r for r in (prices.cache_read_mtok, prices.cache_write_mtok))
    hourly = prices.cache_write_1h_mtok or write
    columns = [_steps(rate) for rate in (prices.input_mtok, prices.output_mtok, read, write, hourly)]
    return PriceSchedule(
        *(
            Rates(above, *(factor * steps[max(start for start in steps if start <= above)] for steps in columns))
            for above in set().union(*columns)
        )
    )


@lru_cache(maxsize=64)
def _listed(provider: str, model: str, address: str | None) -> "ModelInfo | None":
    import genai_prices

    for name, seller in _places_to_look(provider, model, address):
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), name, **seller).model
    return None


def _places_to_look(provider: str, model: str, address: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields model names and sellers, most specific first. A gateway is assumed to charge the seller's price."""
    if address:
        yield model, {"provider_api_url": address}
    *route, name = model.lower().split("/")
    for position, part in enumerate(route, 1):
        # LiteLLM's routes are the seller's name, some with an ending, as in azure_ai.
        seller = {"provider_id": part.removesuffix("_ai")}
        yield "/".join([*route[position:], name]), seller
        yield name, seller
    if _BEDROCK_ID.match(name):
        yield name, {"provider_id": "aws"}
    yield model, {"provider_id": _SELLERS.get(provider, provider)}
    if hosted := hosted_model(model):
        yield hosted, {}


def _steps(rate: Any) -> dict[int, float]:
    tiers = getattr(rate, "tiers", ())
    return {-1: float(getattr(rate, "base", rate))} | {tier.start: float(tier.price) for tier in tiers}


def prompt_bytes(prompt: Prompt) -> int:
    return len(orjson.dumps(prompt))


def estimate_cost(judge: JudgeModel, prompt: Prompt, *, batch: bool = False) -> float | None:
    """Returns the likely price of one call in dollars, or None when the model's price is unknown."""
    known = price_schedule(judge)
    return known.cost(Usage(estimate_tokens(prompt_bytes(prompt)), TYPICAL_OUTPUT_TOKENS), batch) if known else None


# This matches only models with closed weights. Others may run on the user's own server, which has no list price.
_HOSTED = re.compile(r"(?<![a-z0-9])(?:claude-|gpt-\d|gemini-|grok-|(?<![-_])o\d(?![a-z0-9]))[\w.-]*")
# An open model that was trained on a hosted one's answers often carries both names.
_TUNED_ON_ANOTHER = re.compile(r"qwen|llama|gemma|distill")
_BEDROCK_VERSION = re.compile(r"-v\d+$")


def hosted_model(name: str) -> str | None:
    """Returns the maker's own name, such as `claude-haiku-5-5` for `bedrock/eu.anthropic.claude-haiku-5-5-v1:0`."""
    name = name.lower().rpartition("/")[2]
    found = None if _TUNED_ON_ANOTHER.search(name) else _HOSTED.search(name)
    return _BEDROCK_VERSION.sub("", found[0]) if found else None
