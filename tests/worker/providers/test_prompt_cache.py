import json
import random

import genai_prices
import pytest

from judgecore.prompt import Prompt
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from judgecore.trace import Agent, OfferedTool, Skip, Transcript
from rubrics.prompt.rendering import render
from tests.sampler.reading.spans import Otel, assistant, read, span, user
from tests.worker.providers.asking import GOOD, RUBRIC, Worker
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.budget.cache_savings import cacheable_prefixes
from worker.budget.prices import price_schedule
from worker.providers.anthropic_api import AnthropicApi
from worker.providers.openai_api import OpenAiApi
from worker.providers.prompt_cache import PromptCachePolicy
from worker.providers.responses import Usage

POLICY = "Refund nothing over $100. " * 300
TOOLS = (OfferedTool("refund", "Pays money back. " * 200, "order: string"),)
SONNET = JudgeModel(provider="anthropic", model="claude-sonnet-5-6")
SOL = JudgeModel(provider="openai", model="gpt-6.2-sol")


def record(request, system=POLICY, **more):
    return render(Transcript(str(request), "Done", system, tools=TOOLS, **more), 50_000).text


def prompt_of(request, system=POLICY, **more):
    return Prompt(RUBRIC.system, record(request, system, **more), RUBRIC.schema)


@pytest.fixture
def billed(clock):
    """Sends each prompt after its gap, and returns the price of the input as a share of its price without caching."""

    def send(judge, calls):
        api, prices = (AnthropicApi if judge is SONNET else OpenAiApi)(judge), price_schedule(judge)
        paid, plain = 0, 0
        with SimulatedProvider(lambda call: GOOD) as provider:
            for gap, prompt in calls:
                clock.skip(gap)
                body = api.request(prompt, api.option_sets[0], api.cache_policy.for_call(prompt, clock()))
                usage = api.read(provider.answer(judge.provider, body)[1]).usage._replace(output=0)
                assert (provider.calls[-1].system, provider.calls[-1].user) == (prompt.system, prompt.user)
                paid, plain = paid + prices.cost(usage), plain + prices.cost(Usage(usage.input, 0))
        return paid / plain

    return send


@pytest.mark.parametrize("judge", [SONNET, SOL], ids=["anthropic", "openai"])
@pytest.mark.parametrize(("minutes", "most"), [(1, 0.15), (15, 0.35), (60, 0.95), (180, 1.01), (1440, 1)])
def test_caching_pays_at_any_rate_or_is_not_used_and_the_estimate_knows(billed, judge, minutes, most):
    gaps = random.Random(minutes)
    share = billed(judge, [(gaps.expovariate(1 / 60 / minutes), prompt_of(n)) for n in range(300)])
    assert share <= most
    prefixes = list(cacheable_prefixes(judge, prompt_of(0), batch=False))
    saving = sum(prefix.saving_in_live_traffic(1440 / minutes) for prefix in prefixes)
    plain = price_schedule(judge).cost(Usage(sum(prefix.tokens for prefix in prefixes), 0))
    assert 1 - saving / plain == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("judge", [SONNET, SOL], ids=["anthropic", "openai"])
def test_instructions_that_name_the_user_leave_the_rubric_and_the_tools_cached(billed, judge):
    share = billed(judge, [(30, prompt_of(n, f"You serve customer {n // 2}. {POLICY}")) for n in range(100)])
    uncached = len(POLICY) / (len(RUBRIC.system) + len(record(0)))
    assert uncached < share < uncached + 0.08


def test_a_rare_agent_among_frequent_ones_gets_marks_that_anthropic_accepts(billed):
    agents = (Agent("clerk", POLICY, TOOLS), Agent("auditor", POLICY))
    calls = [(60, prompt_of(n, agent="lead", other_agents=agents if n % 20 == 0 else ())) for n in range(400)]
    assert billed(SONNET, calls) < 0.15


def test_calls_that_start_together_pay_for_one_write_at_most():
    policy = PromptCachePolicy(SONNET)
    marked = [
        sum(bool(policy.for_call(prompt_of(n), 1e9 + start)[0].cache_seconds) for n in range(50))
        for start in (0, 2 * HOUR, 2 * HOUR + 60, 2 * HOUR + 120)
    ]
    assert marked == [0, 0, 1, 50]


def test_a_batch_marks_only_what_many_of_its_prompts_share():
    prompts = [prompt_of(n) for n in range(20)] + [prompt_of(0, "Another policy")]
    common, *_, rare = PromptCachePolicy(SONNET).for_batch(prompts)
    assert [block.cache_seconds for block in common] == [300, 300, 300, 0]
    assert [block.cache_seconds for block in rare] == [300, 300, 0, 0]


def test_a_write_for_an_hour_is_priced_as_published_and_fits_its_reservation():
    usage = genai_prices.Usage(input_tokens=9000, cache_write_tokens=9000, cache_write_1h_tokens=8000, output_tokens=9)
    prices = price_schedule(SONNET)
    cost = prices.cost(Usage(9000, 9, 0, 9000, 8000))
    assert cost == pytest.approx(float(genai_prices.calc_price(usage, SONNET.model).total_price))
    assert prices.most(9000, 9) < cost < prices.most(9000, 9, hourly_bytes=8000)


def test_trace_text_stays_in_the_user_message_and_a_cached_prompt_still_reuses_its_reply(
    sqlite, provider, model, clock
):
    with Worker(sqlite, provider.judge(*model)) as worker:
        costs = []
        for number in (0, 1, 2, 3, 4, 0):
            clock.skip(20)
            costs.append(worker.ask(record(number)).cost_usd)
    assert costs[4] < costs[0] / 4 and costs[5] == 0
    assert [(call.system, call.user) for call in provider.calls] == [(RUBRIC.system, record(n)) for n in range(5)]


def test_a_gateway_that_rejects_the_hour_loses_no_trace(sqlite, provider, clock):
    provider.respond = lambda call: Answer("Unknown field ttl", status=400) if "'ttl'" in str(call.body) else GOOD
    with Worker(sqlite, provider.judge("anthropic", SONNET.model)) as worker:
        for number in range(8):
            clock.skip(900)
            assert worker.ask(record(number)).error is None
    assert any("'ttl'" in str(call.body) for call in provider.calls)


def test_an_echo_of_a_prompt_in_parts_is_ours_even_without_its_system_message():
    _, *parts = PromptCachePolicy(SOL).for_call(prompt_of("Go"), 0)
    message = {"role": "user", "content": [{"type": "text", "text": part.text} for part in parts]}
    attributes = Otel.model([user("")], assistant(json.dumps(GOOD))) | {"gen_ai.input.messages": json.dumps([message])}
    assert len(parts) == 3 and read([span(1, attributes)]) is Skip.OWN
