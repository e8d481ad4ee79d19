import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from judgecore.prompt import AwaitingBatch, Reply
from judgecore.store import erasure
from judgecore.store.providers import batches, replies
from tests.support.programs import free_port
from tests.worker.providers.asking import GOOD, Worker, spent
from tracejudge.demo.simulated_provider import Answer
from worker.budget.spending import expire_spending
from worker.providers.batch.batches import advance_batches
from worker.providers.batch.records import SENDING_SECONDS, TRIES, BatchRecords


@pytest.fixture
def advance(clock):
    def later(worker, seconds=5):
        clock.skip(seconds)
        advance_batches(worker.database, worker.settings, time.time())

    return later


def ask(worker, count=3):
    return worker.ask_together(range(count), batch=True, trace_id="trace")


def test_a_batch_answers_at_half_price_and_leaves_nothing_with_the_provider(database, batch_provider, model, advance):
    batch_provider.respond = lambda call: Answer(
        GOOD | {"justification": call.user}, input_tokens=900, output_tokens=20
    )
    with Worker(database, batch_provider.judge(*model)) as worker:
        for _ in range(2):
            assert all(isinstance(each, AwaitingBatch) for each in ask(worker))
            advance(worker)
        assert spent(database).held_usd > 0
        batch_provider.finish()
        advance(worker)
        results = ask(worker)
    assert all(f'"justification":"{number}"' in reply.text for number, reply in enumerate(results))
    assert [reply.cost_usd for reply in results] == pytest.approx([0.00005] * 3)
    assert (spent(database).usd, spent(database).held_usd) == (pytest.approx(0.00015), 0)
    (batch,) = batch_provider.batches.values()
    assert batch.deleted if model[0] == "anthropic" else not batch_provider.files


def test_a_batch_whose_confirmation_was_lost_is_found_and_not_sent_twice(database, batch_provider, model, advance):
    with Worker(database, batch_provider.judge(*model)) as worker:
        ask(worker)
        batch_provider.lose_replies = True
        advance(worker)
        request = next(iter(batch_provider.batches["batch_0"].requests.values()))
        foreign = batch_provider.add(model[0], [(f"theirs-{number}", request) for number in range(3)])
        advance(worker, SENDING_SECONDS * 4)
        batch_provider.finish()
        advance(worker, 900)
        assert all(isinstance(each, Reply) for each in ask(worker))
    assert len(batch_provider.batches) == 2
    assert not foreign.deleted


def test_a_batch_that_was_recorded_and_never_sent_goes_out_later(sqlite, batch_provider, model, advance):
    batch_provider.at_once = True
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        ask(worker)
        BatchRecords(sqlite, worker.settings, worker.judge, time.time()).open()
        advance(worker)
        assert not batch_provider.batches
        for _ in range(3):
            advance(worker, 900)
        assert all(isinstance(each, Reply) for each in ask(worker))
    assert (len(batch_provider.calls), spent(sqlite).held_usd) == (3, 0)


def test_schedulers_that_run_together_send_and_book_each_prompt_once(database, batch_provider, model, clock):
    batch_provider.at_once = True
    with Worker(database, batch_provider.judge(*model)) as worker, ThreadPoolExecutor(3) as threads:
        ask(worker, 20)
        for _ in range(2):
            clock.skip(5)
            list(threads.map(lambda _: advance_batches(database, worker.settings, time.time()), range(3)))
    assert (len(batch_provider.calls), spent(database).calls, spent(database).held_usd) == (20, 20, 0)


def test_a_server_without_a_batch_api_is_called_directly(sqlite, provider, model, advance):
    with Worker(sqlite, provider.judge(*model)) as worker:
        ask(worker)
        advance(worker)
        assert all(isinstance(each, Reply) for each in ask(worker, 5))
    assert spent(sqlite).held_usd == 0


def test_a_provider_that_declares_no_batch_api_is_called_at_once(sqlite, provider, model, monkeypatch):
    monkeypatch.setattr("worker.providers.base.ApiWithBatches.has_batches", False)
    with Worker(sqlite, provider.judge(*model)) as worker:
        assert all(isinstance(each, Reply) for each in ask(worker))


def test_a_server_that_is_away_keeps_its_prompts_queued_and_holds_no_money(sqlite, provider, model, advance):
    with Worker(sqlite, provider.judge(*model, base_url=f"http://127.0.0.1:{free_port()}")) as worker:
        ask(worker)
        advance(worker)
        assert all(isinstance(each, AwaitingBatch) for each in ask(worker))
    assert spent(sqlite).held_usd == 0
    with sqlite.read() as connection:
        assert "cannot be reached" in batches.failure_since(connection, time.time())


def test_a_prompt_that_fails_in_a_batch_is_called_directly_unless_it_can_never_work(
    sqlite, batch_provider, model, advance
):
    answers = {"0": Answer(status=500), "1": Answer("prompt is too long", status=400), "2": GOOD}
    batch_provider.respond, batch_provider.at_once = lambda call: answers[call.user], True
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        ask(worker)
        advance(worker)
        advance(worker)
        batch_provider.respond = lambda call: GOOD
        assert [reply.error and reply.error[:8] for reply in ask(worker)] == [None, "overflow", None]
    assert len(batch_provider.calls) == 4


def test_batches_that_expire_are_sent_again_and_in_the_end_given_up(sqlite, batch_provider, model, advance):
    with Worker(sqlite, batch_provider.judge(*model)) as worker:
        for _ in range(TRIES):
            assert isinstance(ask(worker, 1)[0], AwaitingBatch)
            advance(worker, 6000)
            batch_provider.finish(expired=True)
            advance(worker)
        assert isinstance(ask(worker, 1)[0], Reply)
    assert (len(batch_provider.batches), len(batch_provider.calls)) == (TRIES, 1)


def test_batches_leave_half_of_the_days_money_to_urgent_calls(sqlite, batch_provider, advance):
    judge = batch_provider.judge("openai", "judge", price={"input": 0, "output": 100}, max_output_tokens=200)
    with Worker(sqlite, judge, budget={"usd_per_day": 0.2}) as worker:
        ask(worker, 50)
        advance(worker)
        advance(worker)
        assert spent(sqlite).held_usd == pytest.approx(0.09)
        assert isinstance(worker.ask("urgent"), Reply)


def test_a_trace_erased_during_its_batch_is_paid_for_and_not_stored(database, batch_provider, advance):
    with Worker(database, batch_provider.judge("openai", "gpt-6-luna")) as worker:
        ask(worker)
        advance(worker)
        with database.write() as connection:
            erasure.erase(connection, ["trace"])
        batch_provider.finish()
        advance(worker)
    with database.read() as connection:
        assert connection.execute(replies.replies.select()).all() == []
    assert spent(database).calls == 3


def test_prompts_of_a_judge_that_was_taken_away_expire(database, batch_provider, advance, clock):
    with Worker(database, batch_provider.judge("openai", "gpt-6-luna")) as worker:
        ask(worker, 1)
        advance(worker)
        ask(worker, 2)
    clock.skip(31 * 86400)
    expire_spending(database, time.time())
    with database.read() as connection:
        assert [connection.execute(table.select()).all() for table in (batches.batch_prompts, batches.batches)] == [
            [],
            [],
        ]
