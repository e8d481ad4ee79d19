"""A well-known model is priced under whatever name a gateway gives it."""

from contextlib import closing

import pytest

from judgecore.prompt import JudgePaused
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store.database import Database
from tests.support.service import Deployment
from tests.worker.providers.asking import GOOD, Worker, spent
from tracejudge.demo.simulated_provider import Answer
from worker.budget.prices import price_schedule
from worker.budget.spending import unpriced_notice
from worker.judging.families import family_of
from worker.providers.responses import Usage

GATEWAY = "http://localhost:4000/v1"


@pytest.mark.parametrize(
    ("name", "family", "usd_per_million"),
    [
        ("azure/gpt-6-luna", "openai", 0.10),
        ("azure_ai/claude-sonnet-5-6", "anthropic", 2),
        ("bedrock/us.anthropic.claude-haiku-5-5-v1:0", "anthropic", 0.11),
        ("bedrock/converse/global.anthropic.claude-sonnet-5-6", "anthropic", 2),
        ("bedrock/us.amazon.nova-pro-v1:0", "amazon", 0.8),
        ("eu.anthropic.claude-sonnet-5-6", "anthropic", 2.2),
        ("vertex_ai/claude-haiku-5-5@20261007", "anthropic", 0.10),
        ("vertex_ai/gemini-2.5-flash", "google", 0.3),
        ("openrouter/anthropic/claude-haiku-5.5", "anthropic", 0.10),
        ("anthropic/claude-haiku-5.5:nitro", "anthropic", 0.10),
        ("litellm_proxy/claude-opus-5-6", "anthropic", 4),
        ("claude-sonnet-5-6", "anthropic", 2),
        ("prod-gpt-6.2-sol", "openai", 2),
        ("groq/llama-3.3-70b-versatile", "meta", 0.59),
    ],
)
def test_a_model_behind_a_gateway_has_its_price_and_family(name, family, usd_per_million):
    prices = price_schedule(JudgeModel(provider="openai", model=name, base_url=GATEWAY))
    assert (prices.cost(Usage(1000, 0)) * 1000, family_of(name)) == (pytest.approx(usd_per_million), family)


@pytest.mark.parametrize("name", ["azure/my-judge", "ollama/mistral", "deepseek-r1:7b", "qwen3-claude-4.5-opus"])
def test_a_model_that_may_be_anybodys_is_unpriced_and_says_so(name):
    judge = {"provider": "openai", "model": name, "base_url": GATEWAY}
    assert f"cap of $50 a day does not hold for {name}" in unpriced_notice(Settings(judges={"cheap": judge}))
    assert unpriced_notice(Settings(judges={"cheap": judge | {"price": {"input": 0, "output": 0}}})) is None


def test_openais_european_address_costs_a_tenth_more():
    judge = JudgeModel(provider="openai", model="gpt-6.2-sol", base_url="https://eu.api.openai.com/v1")
    assert price_schedule(judge).cost(Usage(1000, 1000)) == pytest.approx(0.012 * 1.1)


def test_the_dollar_cap_holds_for_claude_through_an_openai_style_gateway(sqlite, provider):
    provider.respond = lambda call: Answer(GOOD, input_tokens=5000, output_tokens=4000)
    with Worker(sqlite, provider.judge("openai", "claude-sonnet-5-6"), budget={"usd_per_day": 0.2}) as worker:
        assert isinstance([worker.ask(number) for number in range(5)][-1], JudgePaused)
    assert spent(sqlite).usd == pytest.approx(0.15)


def test_status_shows_held_money_and_says_that_the_cap_does_not_hold(cli, provider):
    priced = provider.judge("openai", "judge", price={"input": 0, "output": 1000})
    deployment = Deployment(cli, judges={"cheap": [priced], "strong": [provider.judge("openai", "azure/my-judge")]})
    provider.respond = lambda call: Answer(status=504)
    with closing(Database.open(deployment.settings)) as database, Worker(database, priced) as worker:
        worker.ask()
    shown = " ".join(cli.run("status").stdout.split())
    assert "Held today $0.30" in shown and "does not hold for azure/my-judge" in shown
