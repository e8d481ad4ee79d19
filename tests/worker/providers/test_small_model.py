import pytest

from tests.support.pipeline import Pipeline
from tests.support.small_model import SmallModel
from tests.support.traces import agent_spans, request_of, trace_id
from tests.worker.providers.asking import Worker

pytestmark = [pytest.mark.backends, pytest.mark.timeout(1800)]
ANSWERS = ["It ships today.", "I have no idea.", "Paris is in France.", '{"verdict": "pass"}', "Refunded in full."]


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    with SmallModel(tmp_path_factory.mktemp("small-model")) as server:
        yield server


def test_every_reply_of_a_real_model_is_a_valid_verdict_or_unscored(small_model, sqlite):
    # llama.cpp speaks both APIs. It holds a reply to its schema only in OpenAI's.
    strong = small_model.judge(provider="anthropic", base_url=small_model.url)
    pipeline = Pipeline(sqlite, judges={"cheap": [small_model.judge()], "strong": [strong]}, sampling={"successes": 1})
    keys = range(2 * len(ANSWERS))
    pipeline.decide(*(request_of(agent_spans(key, failed=key % 2, answer=ANSWERS[key // 2])) for key in keys))
    pipeline.judge(map(trace_id, keys), stall_seconds=1500)

    judged = pipeline.verdicts()
    judgments = [each for verdict in judged for each in (verdict.first, verdict.strong) if each]
    print([(each.tier, each.label, each.confidence, each.error) for each in judgments])
    assert (len(judged), pipeline.jobs()) == (len(keys), 0)
    for each in judgments:
        assert each.input_tokens and each.output_tokens
        if each.error:
            assert each.error.startswith(("malformed: ", "truncated: "))
            assert (each.label, each.score, each.passed) == (None, None, None)
        else:
            assert (each.label, each.score) in [("pass", 1), ("fail", 0)]
            assert each.reasoning and 0 <= each.confidence <= 1


def test_a_real_servers_refusal_of_a_long_prompt_is_an_overflow(small_model, sqlite):
    with Worker(sqlite, small_model.judge()) as worker:
        assert worker.ask("word " * 20_000).error.startswith("overflow: ")
