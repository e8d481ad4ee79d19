"""What each kind of server is sent, and that no passing error changes it."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from judgecore.prompt import Reply
from judgecore.settings import Settings
from judgecore.trace import Transcript
from rubrics.prompt.reply import MalformedReply, read_reply
from tests.worker.providers.asking import GOOD, RUBRIC, Worker, spent
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.judging.tiers import judge_transcript
from worker.providers.batch.batches import advance_batches
from worker.providers.client import ProviderClient
from worker.providers.endpoint import CONTROL_TEXT
from worker.providers.sdk_loading import connect

pytestmark = pytest.mark.usefixtures("every_prefix_recurs")
GRAMMAR_OUTAGE = Answer("Grammar compilation is temporarily unavailable. Please try again.", status=503)


def is_whole(call):
    marked = "cache_control" in str(call.body) or "prompt_cache_breakpoint" in str(call.body)
    return call.schema and marked and (call.provider == "anthropic" or call.body.get("store") is False)


def traces_sent(provider):
    return [call for call in provider.calls if call.user != CONTROL_TEXT]


@pytest.mark.parametrize("failures", [1, 2, 3, 4])
@pytest.mark.parametrize("error", [Answer("Try again.", status=400), GRAMMAR_OUTAGE], ids=["400", "503"])
def test_errors_that_pass_cost_no_schema_no_caching_and_no_privacy(sqlite, provider, model, error, failures):
    provider.respond = lambda call: error if len(provider.calls) <= failures else GOOD
    with Worker(sqlite, provider.judge(*model)) as worker:
        replies = [worker.ask(number) for number in range(6)]
    assert all(reply.error is None for reply in replies if isinstance(reply, Reply))
    assert isinstance(replies[-1], Reply)
    assert all(map(is_whole, traces_sent(provider)))


def test_an_outage_of_the_schema_compiler_is_waited_out(sqlite, provider, model):
    provider.respond = lambda call: GRAMMAR_OUTAGE if call.schema else GOOD
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert not any(isinstance(worker.ask(), Reply) for _ in range(4))
    assert all(map(is_whole, provider.calls))


def test_a_server_that_takes_schemas_again_gets_them_again_and_loses_nothing_else(sqlite, provider, model, clock):
    provider.respond = lambda call: Answer("No schemas.", status=400) if call.schema else GOOD
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert [reply.error for reply in worker.ask_together(range(10))] == [None] * 10
        assert "cache" in str(provider.calls[-1].body) and provider.calls[-1].body.get("store", False) is False
        assert all("store" in call.body for call in provider.calls if call.provider == "openai")
        provider.respond = lambda call: GOOD
        clock.skip(61)
        worker.ask()
    assert is_whole(provider.calls[-1])
    assert spent(sqlite).held_usd == 0


def test_a_passing_error_in_a_batch_leaves_later_calls_and_batches_whole(sqlite, batch_provider, model, clock):
    errors = [Answer("Try again.", status=400), GRAMMAR_OUTAGE]
    batch_provider.respond, batch_provider.at_once = lambda call: errors.pop() if errors else GOOD, True
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        for texts in "ab", "cd":
            worker.ask_together(texts, batch=True)
            for _ in range(2):
                clock.skip(5)
                advance_batches(sqlite, worker.settings, time.time())
            assert [reply.error for reply in worker.ask_together(texts, batch=True)] == [None, None]
    assert len(batch_provider.batches) == 2
    assert all(map(is_whole, batch_provider.calls))


@pytest.mark.parametrize("name", ["gpt-6-luna", "ft:gpt-4.1:acme::abc", "chat-latest"])
def test_openai_itself_is_always_told_not_to_store(name, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    judge = Settings(judges={"cheap": {"provider": "openai", "model": name}}).judges.cheap[0]
    assert all(style.private for style in asyncio.run(connect(judge)).option_sets)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("qwen3", {"temperature": 0}),
        ("qwen3-claude-4.5-opus-distill", {"temperature": 0}),
        ("bedrock/us.anthropic.claude-haiku-5-5-v1:0", {}),
        ("gemini-2.5-flash", {}),
        ("azure/gpt-6-luna", {"store": False}),
    ],
)
def test_only_open_models_get_a_temperature_and_openais_are_known_behind_a_gateway(sqlite, provider, name, fields):
    with Worker(sqlite, provider.judge("openai", name)) as worker:
        worker.ask()
    (call,) = provider.calls
    assert {key: call.body[key] for key in call.body.keys() & {"temperature", "store"}} == fields


def test_a_server_that_rejects_a_temperature_keeps_its_schema(sqlite, provider):
    provider.respond = lambda call: Answer("No temperature.", status=400) if "temperature" in call.body else GOOD
    with Worker(sqlite, provider.judge("openai", "my-deployment")) as worker:
        assert json.loads(worker.ask().text) == GOOD
    assert provider.calls[-1].schema


def judged(database, judge, answer):
    settings = Settings(judges={"cheap": [judge], "strong": []})

    async def run():
        async with ProviderClient(settings, database) as providers:
            transcript = Transcript(request="Say a lot.", answer=answer)
            return await judge_transcript(RUBRIC, transcript, settings.judges, providers.ask)

    return asyncio.run(run())


@pytest.mark.parametrize(("settings", "calls"), [({"context_tokens": 6000}, 1), ({}, 2)], ids=["set", "not set"])
@pytest.mark.parametrize("words", [300, 30_000])
def test_prompt_and_reply_limit_together_fit_a_small_vllm_server(sqlite, provider, settings, calls, words):
    def vllm(call):
        wanted = len(call.system + call.user) // 2.5 + call.body["max_tokens"]
        message = f"This model's maximum context length is 6000 tokens. However, you requested {wanted} tokens."
        return Answer(message, status=400) if wanted > 6000 else GOOD

    provider.respond = vllm
    assert judged(sqlite, provider.judge("openai", "qwen3", **settings), "word " * words).label == "pass"
    assert len(provider.calls) == calls


@pytest.mark.parametrize(("name", "most"), [("claude-haiku-5-5", 100_000), ("azure/gpt-4", 8192)])
def test_the_longest_prompt_stays_within_the_models_context_and_first_price(sqlite, provider, name, most):
    judgment = judged(sqlite, provider.judge("openai", name), "word " * 200_000)
    assert most / 2 < judgment.input_tokens < most


@pytest.mark.parametrize("given", ["Pass", "PASS"])
def test_a_verdict_counts_whatever_its_capitals(given):
    assert read_reply(json.dumps(GOOD | {"verdict": given}), RUBRIC.schema).verdict == "pass"


def test_levels_that_differ_only_in_capitals_are_never_guessed_between():
    schema = {"properties": {"verdict": {"enum": ["ok", "OK"]}}}
    assert read_reply(json.dumps(GOOD | {"verdict": "OK"}), schema).verdict == "OK"
    with pytest.raises(MalformedReply):
        read_reply(json.dumps(GOOD | {"verdict": "Ok"}), schema)


@pytest.mark.parametrize(
    ("where", "expected"), [("environment", "wrkspc_env"), ("file", "wrkspc_file"), ("another server", None)]
)
def test_the_workspace_is_named_to_anthropic_and_to_no_other_server(sqlite, monkeypatch, where, expected):
    server, seen = SimulatedProvider(lambda call: GOOD), []

    @web.middleware
    async def note(request, handler):
        seen.append(request.headers.get("anthropic-workspace-id"))
        return await handler(request)

    server.app.middlewares.append(note)
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_env")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    settings = {"environment": {"base_url": None}, "file": {"workspace_id": "wrkspc_file"}}.get(where, {})
    with server, Worker(sqlite, server.judge("anthropic", "claude-haiku-5-5", **settings)) as worker:
        worker.ask()
    assert seen == [expected]


def test_a_default_tier_takes_over_the_workspace_with_the_key():
    named = {"provider": "anthropic", "model": "claude-haiku-5-5", "api_key": "key", "workspace_id": "wrkspc_1"}
    assert Settings(judges={"cheap": named}).judges.strong[0].workspace == "wrkspc_1"
