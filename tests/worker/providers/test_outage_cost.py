"""However calls go unanswered, they hold only a small part of the cap, and judging goes on afterwards."""

import itertools

import pytest

from judgecore.prompt import Reply
from tests.worker.providers.asking import GOOD, Worker, prompt, spent
from tracejudge.demo.simulated_provider import Answer
from worker.providers import endpoint
from worker.providers.admission.control import AdmissionControl, CallRequest, Permit
from worker.providers.identity import identify

SONNET = ("anthropic", "claude-sonnet-5-6")
CAP = 50
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def calls_that_must_wait_are_turned_away(monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_WAIT_SECONDS", 0.2)


def traces(count):
    return [f"{next(_numbers)} " + "word " * 3000 for _ in range(count)]


def answered(results):
    return sum(isinstance(each, Reply) for each in results)


def test_a_burst_of_gateway_timeouts_holds_little_and_full_speed_returns_at_once(database, provider, clock):
    with Worker(database, provider.judge(*SONNET), budget={"usd_per_day": CAP}) as worker:
        worker.ask_together(traces(100))
        provider.respond = lambda call: Answer(status=504, delay=0.05)
        for _ in range(3):
            worker.ask_together(traces(250))
            clock.skip(2)
        assert 0 < spent(database).held_usd < 0.025 * CAP
        provider.respond = lambda call: GOOD
        clock.skip(20)
        worker.ask()
        assert answered(worker.ask_together(traces(10))) == 10


@pytest.mark.parametrize("price", ["known", "unknown"])
def test_ten_hours_in_which_only_control_calls_are_answered_hold_little(sqlite, provider, clock, price):
    """The judge looks healthy after every control call, so its circuit breaker keeps opening the way again."""
    provider.respond = lambda call: GOOD if call.user == endpoint.CONTROL_TEXT else Answer(status=504)
    judge = provider.judge(*SONNET) if price == "known" else provider.judge("openai", "mystery")
    with Worker(sqlite, judge, budget={"usd_per_day": 5, "unpriced_calls_per_day": 250}) as worker:
        for _ in range(40):
            worker.ask_together(traces(10))
            clock.skip(900)
        lost = sum(call.user != endpoint.CONTROL_TEXT for call in provider.calls)
        assert 20 < lost < 50
        provider.respond = lambda call: GOOD
        clock.skip(1800)
        assert answered([worker.ask(text) for text in traces(10)]) == 10


def test_a_call_that_is_cut_off_holds_its_likely_price_and_one_that_times_out_its_longest_reply(sqlite, provider):
    judge = provider.judge("openai", "judge", price={"input": 0, "output": 10}, timeout_seconds=0.5)
    with Worker(sqlite, judge) as worker:
        provider.respond = lambda call: Answer(status=504)
        worker.ask("one")
        assert spent(sqlite).held_usd == pytest.approx(300 * 10 / 1e6)
        provider.respond = lambda call: Answer(delay=600)
        worker.ask("two")
        assert spent(sqlite).held_usd == pytest.approx((300 + 4096) * 10 / 1e6)


def test_workers_that_are_killed_again_and_again_hold_little_and_stop_no_other(database, provider, clock):
    worker = Worker(database, provider.judge(*SONNET), budget={"usd_per_day": CAP})

    def start_calls_and_die():
        requests = [
            CallRequest(worker.judge, identify(worker.judge), prompt(text), "strong", None) for text in traces(60)
        ]
        return sum(isinstance(each, Permit) for each in AdmissionControl(worker.settings, database).enter(requests))

    assert start_calls_and_die() > 20
    for _ in range(30):
        clock.skip(120)
        start_calls_and_die()
    assert spent(database).held_usd < 0.08 * CAP
    clock.skip(1800)
    with worker:
        assert answered([worker.ask(text) for text in traces(5)]) == 5
