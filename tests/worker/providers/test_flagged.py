"""A prompt that a provider's safety filter stops is a refusal, and is sent once."""

import time

import pytest

from judgecore.prompt import JudgeUnavailable
from judgecore.store.verdicts import verdicts
from tests.support.pipeline import Pipeline
from tests.support.service import judges
from tests.support.traces import agent_spans, request_of, trace_id
from tests.worker.providers.asking import Worker, alerts_so_far
from tracejudge.demo.simulated_provider import Answer
from worker.providers.batch.batches import advance_batches

LUNA, HAIKU = ("openai", "gpt-6-luna"), ("anthropic", "claude-haiku-5-5")
FLAGS = {
    "cyber": (LUNA, Answer("This request was flagged.", status=400, code="cyber_policy")),
    "bio": (LUNA, Answer("This request was flagged.", status=403, code="bio_policy")),
    "stopped": (LUNA, Answer(stop="flagged")),
    "gemini": (("openai", "gemini-2.5-flash"), Answer(stop="flagged")),
    "output": (HAIKU, Answer("Output blocked by content filtering policy", status=400)),
    "gateway": (HAIKU, Answer("Output blocked by content filtering policy", status=500)),
    "category": (HAIKU, Answer(stop="flagged")),
}


@pytest.mark.parametrize("batch", [False, True], ids=["direct", "batch"])
@pytest.mark.parametrize("flag", FLAGS)
def test_a_flagged_prompt_is_a_refusal_and_no_worker_sends_it_again(sqlite, batch_provider, clock, flag, batch):
    model, answer = FLAGS[flag]
    batch_provider.respond, batch_provider.at_once = lambda call: answer, True
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        worker.ask(batch=batch)
        for _ in range(2):
            clock.skip(5)
            advance_batches(sqlite, worker.settings, time.time())
    clock.skip(2 * 86400)
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        assert worker.ask().error.startswith("refusal: flagged")
    assert (len(batch_provider.calls), alerts_so_far(sqlite)) == (1, [])


@pytest.mark.parametrize(("stop", "calls"), [("flagged", 1), ("refusal", 2)])
def test_a_flagged_trace_is_not_escalated_while_one_that_the_model_declined_is(sqlite, provider, stop, calls):
    provider.respond = lambda call: Answer(stop=stop)
    pipeline = Pipeline(sqlite, judges=judges(provider))
    pipeline.decide(request_of(agent_spans(1, failed=True)))
    pipeline.judge([trace_id(1)])
    with sqlite.read() as connection:
        (verdict,) = verdicts.find(connection, verdicts.Filter(), 10)
    assert (verdict.status, verdict.final.error_code, len(provider.calls)) == ("unscored", "refusal", calls)


def test_a_filter_that_is_down_flags_nothing(sqlite, provider):
    provider.respond = lambda call: Answer("The contents are not filtered.", status=503, code="content_filter_error")
    with Worker(sqlite, provider.judge(*LUNA)) as worker:
        assert type(worker.ask()) is JudgeUnavailable


def test_each_trace_has_a_safety_identifier_of_its_own_that_shows_nothing_of_it(sqlite, provider):
    with Worker(sqlite, provider.judge(*LUNA)) as worker:
        for text in "from ada", "from ada", "from bob":
            worker.ask(text, fresh=True)
    ada, ada_again, bob = (call.body["safety_identifier"] for call in provider.calls)
    assert ada == ada_again != bob
    assert len(bytes.fromhex(ada)) == 16
