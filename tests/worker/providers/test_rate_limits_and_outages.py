import asyncio
import time

import pytest

from judgecore.prompt import JudgePaused, JudgeUnavailable, Reply
from judgecore.settings.judges import JudgeModel
from tests.support.programs import free_port
from tests.worker.providers.asking import GOOD, RUBRIC, Worker, alerts_so_far, spent
from tracejudge.demo.simulated_provider import Answer
from worker.budget.spending import judge_problems
from worker.providers.admission.circuit_breaker import OUTAGE_FAILURES, CircuitBreaker
from worker.providers.admission.concurrency import AdaptiveConcurrency
from worker.providers.health_check import check_judge
from worker.providers.responses import ErrorKind, Failure, ProviderReply

LUNA = ("openai", "gpt-6-luna")


@pytest.mark.parametrize("status", [429, 529, 503])
def test_retry_after_stops_every_worker_until_it_is_over(database, provider, clock, status):
    provider.respond = lambda call: Answer("Slow down.", status=status, headers={"Retry-After": "120"})
    with Worker(database, provider.judge(*LUNA)) as first, Worker(database, provider.judge(*LUNA)) as second:
        told = first.ask("one")
        assert (type(told), told.retry_after, told.suspect) == (JudgeUnavailable, 120, False)
        provider.respond = lambda call: GOOD
        assert 60 < second.ask("two").retry_after <= 120
        assert len(provider.calls) == 1
        clock.skip(121)
        assert isinstance(second.ask("two"), Reply)
    assert spent(database).held_usd == 0


def test_refusals_in_flight_together_are_one_step_of_backoff():
    breaker, throttled = CircuitBreaker("judge"), Failure(ErrorKind.THROTTLED, "429")
    for _ in range(100):
        breaker.note(throttled, started_at=0, now=1)
    assert 0.75 <= breaker.busy_for(1) <= 1
    for now in (10, 20, 30):
        breaker.note(throttled, started_at=now, now=now)
    assert 6 <= breaker.busy_for(30) <= 8


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1}, {"tokens_per_minute": len(RUBRIC.system) / 2.5}])
def test_workers_share_one_rate_limit(database, provider, clock, limit):
    judge = provider.judge(*LUNA, **limit)
    with Worker(database, judge) as first, Worker(database, judge) as second:
        for minute in range(3):
            first.ask_together([f"a{minute}", f"b{minute}"])
            assert "rate limit" in str(second.ask(f"c{minute}"))
            clock.skip(70)
    assert len(provider.calls) == 3


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Answer("Bad key.", status=401), "refuses the key"),
        (Answer("Pay up.", status=402), "out of credit"),
        (Answer("You exceeded your quota.", status=429, code="insufficient_quota"), "out of credit"),
        (Answer("Limit reached.", status=429, code="enforced_spend_limit_reached"), "out of credit"),
        (Answer("Limit reached.", status=429, code="project_spend_limit_exceeded"), "out of credit"),
        (Answer("No credit.", status=429, code="credit_balance_exhausted"), "out of credit"),
        (Answer("anthropic-workspace-id is required for this key", status=400), "Set ANTHROPIC_WORKSPACE_ID"),
        (Answer("Your credit balance is too low.", status=400), "credit balance"),
        (Answer("No such model.", status=404, code="model_not_found"), "retired"),
    ],
)
def test_a_judge_that_is_unauthorized_pauses_alerts_once_and_comes_back(sqlite, provider, model, clock, answer, advice):
    provider.respond = lambda call: answer
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert all(isinstance(each, JudgePaused) and advice in str(each) for each in worker.ask_together(range(3)))
        provider.calls.clear()
        clock.skip(61)
        assert all(isinstance(each, JudgePaused) for each in worker.ask_together(range(10)))
        assert len({call.user for call in provider.calls if call.user.isdigit()}) == 1
        assert [trouble.paused for trouble in judge_problems(sqlite, time.time())] == [True]
        assert [alert.status for alert in alerts_so_far(sqlite)] == ["firing"]

        provider.respond = lambda call: GOOD
        clock.skip(61)
        assert isinstance(worker.ask(), Reply)
    assert [alert.status for alert in alerts_so_far(sqlite)] == ["resolved"]
    assert judge_problems(sqlite, time.time()) == []


def test_a_bad_key_is_never_shown_and_a_new_one_ends_the_alert_at_once(database, provider):
    with Worker(database, provider.judge(*LUNA, api_key="sk-wrong-secret")) as worker:
        refusal = worker.ask()
    assert "Incorrect API key" in str(refusal)
    assert "wrong-secret" not in f"{refusal} {alerts_so_far(database)} {judge_problems(database, time.time())}"
    with Worker(database, provider.judge(*LUNA)) as worker:
        assert isinstance(worker.ask(), Reply)
    assert [alert.status for alert in alerts_so_far(database)] == ["resolved"]
    assert judge_problems(database, time.time()) == []


def test_a_mistyped_address_is_forgotten_once_the_right_one_answers(sqlite, provider):
    with Worker(sqlite, provider.judge(*LUNA, base_url=f"http://127.0.0.1:{free_port()}")) as worker:
        worker.ask_together(range(OUTAGE_FAILURES))
    assert [trouble.paused for trouble in judge_problems(sqlite, time.time())] == [False]
    with Worker(sqlite, provider.judge(*LUNA)) as worker:
        worker.ask()
    assert judge_problems(sqlite, time.time()) == []


def test_a_new_process_tries_a_paused_judge_at_once(sqlite, provider):
    for answer, expected in (Answer(status=402), JudgePaused), (Answer(status=402), JudgePaused), (GOOD, Reply):
        provider.respond = lambda call, answer=answer: answer
        with Worker(sqlite, provider.judge(*LUNA)) as worker:
            assert isinstance(worker.ask(), expected)
    assert (len(provider.calls), len(alerts_so_far(sqlite))) == (3, 1)


def test_an_outage_blames_no_prompt_and_is_only_probed(sqlite, provider, clock):
    provider.respond = lambda call: Answer(status=500)
    with Worker(sqlite, provider.judge(*LUNA)) as worker:
        worker.ask_together(range(20))
        provider.calls.clear()
        for _ in range(8):
            clock.skip(30)
            assert not any(each.suspect for each in worker.ask_together(range(20)))
        assert len([call for call in provider.calls if call.user.isdigit()]) < 20
        provider.respond = lambda call: GOOD
        clock.skip(30)
        worker.ask()
        assert all(isinstance(each, Reply) for each in worker.ask_together(range(20)))
    assert spent(sqlite).held_usd == 0


@pytest.mark.parametrize("poisoned", [1, OUTAGE_FAILURES + 2])
def test_a_prompt_that_breaks_a_healthy_judge_becomes_suspect_with_no_other_traffic(sqlite, provider, clock, poisoned):
    provider.respond = lambda call: Answer(status=500) if call.user.isdigit() else GOOD
    with Worker(sqlite, provider.judge(*LUNA)) as worker:
        rounds = []
        for _ in range(3):
            rounds.append([])
            for text in range(poisoned):
                clock.skip(30)
                rounds[-1].append(worker.ask(text).suspect)
    assert rounds == [[False] * poisoned, [False] * poisoned, [True] * poisoned]


def test_a_call_that_times_out_may_have_been_billed_and_one_that_never_connected_was_not(sqlite, provider, model):
    with Worker(sqlite, provider.judge(*model, base_url=f"http://127.0.0.1:{free_port()}")) as worker:
        assert "cannot be reached" in str(worker.ask())
    assert spent(sqlite).held_usd == 0
    provider.respond = lambda call: Answer(GOOD, delay=600)
    with Worker(sqlite, provider.judge(*model, timeout_seconds=0.2)) as worker:
        assert "no answer in 0.2 s" in str(worker.ask())
    assert spent(sqlite).held_usd > 0


def test_calls_in_flight_double_while_answers_are_quick_and_fall_under_strain():
    async def round_of(concurrency, outcome, started_at, seconds):
        taken = int(concurrency.limit)
        for _ in range(taken):
            await concurrency.acquire(1)
        with pytest.raises(TimeoutError):
            await concurrency.acquire(0)
        for _ in range(taken):
            concurrency.note(outcome, started_at, started_at + seconds)
        for _ in range(taken):
            concurrency.release()
        return round(concurrency.limit)

    async def limits():
        concurrency, quick, refused = (
            AdaptiveConcurrency(200, timeout_seconds=100),
            ProviderReply("", None),
            Failure(ErrorKind.THROTTLED, ""),
        )
        rounds = [(quick, 1)] * 3 + [(refused, 1), (quick, 60), (quick, 30), (quick, 1)]
        return [await round_of(concurrency, outcome, 100 * at, seconds) for at, (outcome, seconds) in enumerate(rounds)]

    assert asyncio.run(limits()) == [64, 128, 200, 140, 98, 98, 122]


def test_the_check_names_what_is_wrong(provider, model, monkeypatch):
    def check(**settings):
        return asyncio.run(check_judge(JudgeModel(**provider.judge(*model) | settings)))

    assert check() == (True, f"The judge {model[1]} at {provider.url} answers.")
    assert "price is unknown" in check(model="mystery").detail
    assert "tokens costs more for each token" in check(context_tokens=300_000).detail
    wrong = check(api_key="sk-wrong")
    assert not wrong.ok and "refuses the key" in wrong.detail and "sk-wrong" not in wrong.detail
    assert check(base_url=None, api_key=None) == (
        False,
        f"The judge {model[1]} has no key. Set {model[0].upper()}_API_KEY.",
    )
    for date, ok in ("2020-01-14", False), ("2999-01-14", True):
        record = {"shutdown_date": date, "retires_at": f"{date}T00:00:00Z"}
        monkeypatch.setattr(provider, "model_record", lambda _, record=record: record)
        health = check()
        assert health.ok == ok and f"retires on {date}" in health.detail
