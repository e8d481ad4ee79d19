import asyncio
import json

import genai_prices
import pytest
from aiohttp import web

from judgecore.prompt import JudgePaused, JudgeUnavailable
from judgecore.settings.judges import JudgeModel
from tests.worker.providers.asking import GOOD, RUBRIC, Worker, spent
from tracejudge.demo.simulated_provider import KEY, Answer, SimulatedProvider
from worker.budget.prices import price_schedule
from worker.providers.responses import Usage
from worker.providers.sdk_loading import connect


def test_a_reply_is_priced_with_its_cached_tokens(sqlite, provider, model):
    provider.respond = lambda call: Answer(GOOD, input_tokens=3000, cached_tokens=1000, output_tokens=200)
    with Worker(sqlite, provider.judge(*model)) as worker:
        reply = worker.ask()
    assert (json.loads(reply.text), reply.input_tokens, reply.output_tokens) == (GOOD, 3000, 200)
    assert reply.cost_usd == pytest.approx((2000 * 0.10 + 1000 * 0.01 + 200 * 0.50) / 1e6)


@pytest.mark.parametrize(
    ("name", "seller"), [("claude-haiku-5-5", "anthropic"), ("claude-opus-5-6", "anthropic"), ("gpt-6.2-sol", "openai")]
)
@pytest.mark.parametrize("tokens", [2000, 100_000, 100_001, 272_000, 272_001])
def test_prices_agree_with_genai_prices_on_both_sides_of_each_step(name, seller, tokens):
    usage = genai_prices.Usage(input_tokens=tokens, output_tokens=77, cache_read_tokens=900, cache_write_tokens=300)
    prices = price_schedule(JudgeModel(provider=seller, model=name))
    cost = prices.cost(Usage(tokens, 77, 900, 300))
    assert cost == pytest.approx(float(genai_prices.calc_price(usage, name, provider_id=seller).total_price))
    assert cost < prices.most(tokens, 77)


@pytest.mark.usefixtures("every_prefix_recurs")
def test_a_recurring_rubric_is_marked_for_caching_and_nothing_is_sent_that_a_model_may_refuse(sqlite, provider):
    for judge in provider.judge("openai", "gpt-6-luna"), provider.judge("anthropic", "claude-haiku-5-5", effort="low"):
        with Worker(sqlite, judge) as worker:
            worker.ask()
    with Worker(sqlite, provider.judge("openai", "qwen3")) as worker:
        worker.ask()
    own, anthropic, compatible = (call.body for call in provider.calls)
    assert own["messages"][0]["content"][0]["prompt_cache_breakpoint"] == own["prompt_cache_options"]
    assert own["store"] is False
    assert anthropic["system"] == [{"type": "text", "text": RUBRIC.system, "cache_control": {"type": "ephemeral"}}]
    assert anthropic["output_config"]["effort"] == "low"
    assert compatible.keys() == {"model", "max_tokens", "messages", "response_format", "temperature"}
    assert all(list(call.schema["properties"]) == list(GOOD) for call in provider.calls)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Answer(stop="refusal"), "refusal"),
        (Answer('{"justification": "It', stop="truncated"), "truncated"),
        (Answer("prompt is too long: 250000 tokens > 200000 maximum", status=400), "overflow"),
        (Answer("Too many tokens.", status=400, code="context_length_exceeded"), "overflow"),
        (Answer("Request too large for gpt on tokens per min (TPM): Limit 30000", status=429), "overflow"),
        (Answer("", status=413), "overflow"),
        (Answer("The prompt was filtered.", status=400, code="content_filter"), "refusal"),
    ],
)
def test_a_prompt_that_will_never_work_gets_an_error_and_no_second_call(sqlite, provider, model, answer, code):
    provider.respond = lambda call: answer
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert worker.ask().error.startswith(f"{code}: ")
    assert len(provider.calls) == 1


def test_a_server_that_rejects_schemas_is_asked_without_one(sqlite, provider, model):
    provider.respond = lambda call: Answer("unknown field", status=400) if call.schema else GOOD
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert json.loads(worker.ask("first").text) == GOOD
        provider.calls.clear()
        assert json.loads(worker.ask("second").text) == GOOD
    assert [call.schema for call in provider.calls] == [None]


@pytest.mark.parametrize("status", [400, 403])
def test_one_rejected_prompt_is_unscored_and_changes_nothing_for_the_next(sqlite, provider, model, status):
    provider.respond = lambda call: Answer("No.", status=status) if call.user == "odd" else GOOD
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert worker.ask("odd").error == f"rejected: the provider answered {status}: No."
        assert worker.ask("plain").error is None
    assert provider.calls[-1].schema


def test_a_setting_that_the_model_rejects_pauses_the_judge_and_spoils_no_trace(sqlite, provider, model):
    provider.respond = lambda call: Answer("This model does not support effort.", status=400)
    with Worker(sqlite, provider.judge(*model, effort="low")) as worker:
        refusal = worker.ask()
    assert isinstance(refusal, JudgePaused)
    assert "does not support effort" in str(refusal)


def answering(body, seen):
    server = SimulatedProvider(lambda call: GOOD)

    async def handle(request):
        seen.append(request.headers)
        return web.Response(body=body)

    server.app.router.add_post("/other/{path:.*}", handle)
    return server


@pytest.mark.parametrize("body", [b"<html>Welcome</html>", b"", b"[]", b'{"choices": []}', b'{"content": null}'])
def test_a_success_that_is_no_reply_keeps_the_work(sqlite, model, body):
    with answering(body, []) as server, Worker(sqlite, server.judge(*model, base_url=f"{server.url}/other")) as worker:
        assert type(worker.ask()) is JudgeUnavailable


def test_a_server_that_does_not_speak_http_keeps_the_work_and_shows_no_key(sqlite, model):
    async def greet(request):
        request.transport.write(b"220 mail ready\r\n\r\n")
        return web.Response()

    server = SimulatedProvider(lambda call: GOOD)
    server.app.router.add_post("/other/{path:.*}", greet)
    with server, Worker(sqlite, server.judge(*model, base_url=f"{server.url}/other")) as worker:
        refusal = worker.ask()
    assert "did not speak HTTP" in str(refusal) and KEY not in str(refusal)


def test_a_server_that_counts_no_tokens_is_charged_by_length(sqlite):
    body = json.dumps({"choices": [{"message": {"content": json.dumps(GOOD)}}]})
    with answering(body, []) as server:
        judge = server.judge("openai", "local", base_url=f"{server.url}/other", price={"input": 1, "output": 0})
        with Worker(sqlite, judge) as worker:
            reply = worker.ask("word " * 7000)
    assert reply.input_tokens == pytest.approx((35_000 + len(RUBRIC.system)) / 2.5, rel=0.02)
    assert spent(sqlite).usd == pytest.approx(reply.input_tokens / 1e6)


def test_the_environments_keys_never_go_to_a_server_elsewhere(sqlite, model, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{model[0].upper()}_{name}", "sk-private")
    monkeypatch.setenv(f"{model[0].upper()}_CUSTOM_HEADERS", "X-Gateway-Key: sk-private\nauthorization: sk-private")
    seen = []
    with answering(b"", seen) as server:
        judge = server.judge(*model, base_url=f"{server.url}/other", api_key=None)
        with Worker(sqlite, judge) as worker:
            worker.ask()
    assert "sk-private" not in str(list(seen[0].items()))
    assert seen[0].getall("authorization") == ["Bearer none"]


def test_an_empty_address_variable_means_the_providers_own_api(model, monkeypatch):
    monkeypatch.setenv(f"{model[0].upper()}_BASE_URL", "")
    api = asyncio.run(connect(JudgeModel(provider=model[0], model=model[1])))
    assert api.client.base_url.host == f"api.{model[0]}.com"


def test_the_sdks_own_variables_name_the_server_and_its_key(sqlite, provider, model, monkeypatch):
    monkeypatch.setenv(f"{model[0].upper()}_BASE_URL", provider.judge(*model)["base_url"])
    monkeypatch.setenv(f"{model[0].upper()}_API_KEY", f"{KEY}\n")
    with Worker(sqlite, {"provider": model[0], "model": model[1]}) as worker:
        assert json.loads(worker.ask().text) == GOOD
