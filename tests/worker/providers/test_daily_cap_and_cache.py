import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from judgecore.prompt import JudgePaused, JudgeUnavailable, Reply
from judgecore.store import erasure
from judgecore.store.providers import replies
from tests.worker.providers.asking import GOOD, Worker, alerts_so_far, spent
from tracejudge.demo.simulated_provider import Answer
from worker.budget.spending import expire_spending


def at_a_cent_a_call(provider, **settings):
    """Only output is priced, so a call is reserved at two cents."""
    provider.respond = lambda call: Answer(GOOD, output_tokens=100, delay=0.01)
    return provider.judge("openai", "judge", price={"input": 0, "output": 100}, max_output_tokens=200, **settings)


def test_four_workers_never_pass_the_cap(database, provider):
    judge = at_a_cent_a_call(provider)

    def work(number):
        with Worker(database, judge, budget={"usd_per_day": 0.305}) as worker:
            waiting = [f"{number}-{each}" for each in range(30)]
            while waiting:
                replies = worker.ask_together(waiting, fresh=True)
                waiting = [text for text, each in zip(waiting, replies, strict=True) if type(each) is JudgeUnavailable]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert len(provider.calls) == 29
    assert (spent(database).usd, spent(database).held_usd) == (pytest.approx(0.29), 0)
    assert [alert.title for alert in alerts_so_far(database)] == ["The daily cap is spent"]


def test_the_last_of_the_money_goes_to_escalation_then_to_the_control_set(sqlite, provider, clock):
    budget = {"usd_per_day": 0.205, "escalation_share": 0.25, "regression_share": 0.25}
    with Worker(sqlite, at_a_cent_a_call(provider), budget=budget) as worker:
        made = []
        for options in {}, {"tier": "strong"}, {"fresh": True}:
            while isinstance(refusal := worker.ask(len(provider.calls), **options), Reply):
                pass
            made.append(len(provider.calls))
        assert made == [9, 14, 19]
        assert isinstance(refusal, JudgePaused) and "budget.usd_per_day" in str(refusal)
        clock.skip(86400)
        assert isinstance(worker.ask("tomorrow"), Reply)
    assert [alert.status for alert in alerts_so_far(sqlite)] == ["resolved"]


def test_calls_that_were_cut_off_count_at_their_most(sqlite, provider, clock):
    judge = at_a_cent_a_call(provider, timeout_seconds=0.1)
    provider.respond = lambda call: Answer(delay=600)
    with Worker(sqlite, judge, budget={"usd_per_day": 0.05}) as worker:
        worker.ask_together(["one", "two"])
        clock.skip(1801)
        assert isinstance(worker.ask("three"), JudgePaused)
    assert (spent(sqlite).usd, spent(sqlite).held_usd) == (0, pytest.approx(0.04))


def test_a_model_of_unknown_price_is_capped_by_calls(database, provider):
    with Worker(database, provider.judge("openai", "mystery"), budget={"unpriced_calls_per_day": 5}) as worker:
        results = worker.ask_together(range(9))
    assert [each.cost_usd for each in results if isinstance(each, Reply)] == [None] * 5
    assert "`price`" in str(results[-1])
    assert spent(database).unpriced_calls == len(provider.calls) == 5


def test_spend_shows_what_the_strong_judge_alone_would_have_cost(database, provider):
    strong = provider.judge("openai", "large", price={"input": 0, "output": 2000})
    with Worker(database, at_a_cent_a_call(provider), strong=[strong]) as worker:
        worker.ask_together(range(3))
    assert (spent(database).usd, spent(database).strong_alone_usd) == pytest.approx((0.03, 0.6))


def test_an_identical_prompt_is_paid_for_once_even_by_workers_that_ask_together(database, provider):
    judge = at_a_cent_a_call(provider)
    provider.respond = lambda call: Answer(GOOD, output_tokens=100, delay=0.3)

    def work(number):
        with Worker(database, judge) as worker:
            return worker.ask_together(["same"] * 5, trace_id=f"trace-{number}")

    with ThreadPoolExecutor(3) as threads:
        results = [reply for some in threads.map(work, range(3)) for reply in some]
    assert len(provider.calls) == 1
    assert sorted((reply.cost_usd, reply.saved_usd) for reply in results) == [(0, 0.01)] * 14 + [(0.01, 0)]


def test_the_control_set_is_always_asked_afresh(sqlite, provider):
    with Worker(sqlite, at_a_cent_a_call(provider)) as worker:
        worker.ask()
        assert [reply.cost_usd for reply in worker.ask_together(["a trace"] * 2, fresh=True)] == [0.01, 0.01]


@pytest.mark.parametrize("unusable", ["I think it passes.", GOOD | {"confidence": 4}, Answer(GOOD, stop="truncated")])
def test_an_unusable_reply_does_not_stick(sqlite, provider, unusable):
    with Worker(sqlite, at_a_cent_a_call(provider)) as worker:
        provider.respond = lambda call: unusable
        worker.ask(trace_id="first")
        provider.respond = lambda call: GOOD
        assert '"confidence":0.9' in worker.ask(trace_id="second").text
    assert len(provider.calls) == 2


def test_stored_replies_are_erased_with_their_trace_and_expire_with_transcripts(database, provider, clock):
    def erase_while_in_flight(call):
        with database.write() as connection:
            erasure.erase(connection, [call.user])
        return GOOD

    def stored():
        with database.read() as connection:
            return [row.trace_id for row in connection.execute(replies.replies.select())]

    with Worker(database, at_a_cent_a_call(provider), privacy={"transcript_days": 1}) as worker:
        worker.ask("kept", trace_id="kept")
        provider.respond = erase_while_in_flight
        worker.ask("erased", trace_id="erased")
    expire_spending(database, time.time())
    assert stored() == ["kept"]
    clock.skip(86401)
    expire_spending(database, time.time())
    assert stored() == []
