import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx
from sqlalchemy import select

from judgecore.store import erasure
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.providers import spend
from judgecore.store.queues import backfill, jobs, outbox
from judgecore.store.queues.rejudging import rejudging
from judgecore.times import DAY
from judgecore.trace import Sample, Trace, Transcript
from rubrics.config import Config
from tests.support.otlp_sink import OtlpSink
from tests.support.pipeline import Pipeline
from tests.support.programs import wait_for
from tests.support.service import PRICE, Deployment, judges, reply
from tests.support.verdict_history import store, verdict
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker import rejudge
from worker.backfill import BackfillPlan, queue_backfill
from worker.drift.week_over_week import compare_weeks
from worker.rejudge import rejudge_past
from worker.reporting.rates import rates_in_window

NAME = "task_success"


def by_the_answer(call):
    return reply("fail" if "poor answer" in call.user else "pass", 0.5 if "odd" in call.user else 0.95)


@pytest.fixture
def provider():
    with SimulatedProvider(by_the_answer) as running:
        yield running


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(rejudge, "SAMPLE_SIZE", 100)
    monkeypatch.setattr(rejudge, "_RUN_SECONDS", 600)


def deployed(database, provider, **sections):
    export = [{"type": "otlp", "endpoint": "http://127.0.0.1:1"}]
    defaults = {"judges": judges(provider, bottom_share=0, audit_share=0), "rubrics": [NAME], "export": export}
    return Pipeline(database, **defaults | sections)


def store_past(database, count=400, odd=lambda number: False, **instrument):
    """Two weeks in which the failures were always sampled, the passes at a quarter, and 80% of the traffic passed."""
    now = time.time()
    judged = [
        verdict(n % 2 == 0, now - 13.9 * DAY * (n + 1) / count, 1 if n % 2 else 0.25, **instrument)
        for n in range(count)
    ]
    stored = [
        Sample(
            Trace(each.trace_id, 1, each.span, Transcript(f"Request {n} {'odd' * odd(n)}", answer)),
            each.traced_at,
            each.stratum,
            each.sampling_probability,
        )
        for n, each in enumerate(judged)
        for answer in ["A good answer" if each.first.passed else "A poor answer"]
    ]
    with database.write() as connection:
        samples.add(connection, stored, now)
    return [each.trace_id for each in store(database, judged)]


def run(pipeline, later=0):
    rejudge_past(pipeline.database, Config.of(pipeline.settings), time.time() + later)


def new_verdicts(pipeline):
    return pipeline.verdicts(rubric_version=pipeline.rubrics[NAME].version)


def test_a_new_version_gets_a_weighted_past_once_and_nothing_is_exported(database, provider):
    store_past(database)
    pipeline = deployed(database, provider)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, [pipeline] * 2))
    run(pipeline)
    new, calls = new_verdicts(pipeline), len(provider.calls)
    assert 60 < len(new) == calls < 140
    assert {(each.first.passed, each.sampling_probability) for each in new} == {(True, 1 / 16), (False, 1 / 4)}
    [figure] = pipeline.read(rates_in_window)
    assert (figure.judged, figure.previous.judged, figure.previous.pass_rate.value) == (len(new), 400, approx(0.8))
    assert figure.pass_rate.low < 0.8 < figure.pass_rate.high
    [reading] = pipeline.read(
        lambda connection: list(compare_weeks(connection, pipeline.settings.drift, [], time.time()))
    )
    assert reading.previous and reading.current
    assert not pipeline.read(outbox.backlog)
    run(pipeline, later=2 * 3600)
    assert len(provider.calls) == calls


def test_a_new_cheap_model_gets_a_past_and_the_old_verdicts_stay(database, provider):
    pipeline = deployed(database, provider)
    store_past(database, 40, rubric_version=pipeline.rubrics[NAME].version)
    before = pipeline.verdicts()
    run(pipeline)
    [figure] = pipeline.read(rates_in_window)
    assert (figure.judged, figure.left_out, figure.pass_rate.value) == (40, 40, approx(0.8))
    assert pipeline.verdicts() == before

    swapped = judges(provider) | {"strong": [provider.judge("anthropic", "another", price=PRICE)]}
    run(deployed(database, provider, judges=swapped), later=2 * 3600)
    assert len(provider.calls) == 40


def test_it_takes_only_its_share_of_the_cap_and_yields_to_live_traffic(database, provider):
    ids = store_past(database, 100)
    pipeline = deployed(database, provider, budget={"usd_per_day": 0.02})
    with database.write() as connection:
        jobs.add(connection, ids[:1], [NAME], time.time() - 300)
    run(pipeline)
    assert not provider.calls
    pipeline.judge(ids[:1])
    live = pipeline.read(spend.day_so_far, time.time()).gone_usd
    run(pipeline)
    run(pipeline)
    spent = pipeline.read(spend.day_so_far, time.time()).gone_usd - live
    assert spent == approx(0.02 * rejudge.DAILY_SHARE, abs=1.5 * live)


def test_a_waiting_job_is_not_judged_twice_and_an_erased_trace_not_at_all(database, provider):
    ids = store_past(database, 10)
    pipeline = deployed(database, provider)
    with database.write() as connection:
        jobs.add(connection, ids[:1], [NAME], time.time())
    run(pipeline, later=61)
    with database.write() as connection:
        erasure.erase(connection, ids[1:2])
    pipeline.judge(ids[:1])
    run(pipeline)
    assert len(provider.calls) == len(new_verdicts(pipeline)) == pipeline.read(rates_in_window)[0].judged == 9


def test_with_the_strong_tier_down_the_sure_verdicts_do_not_run_ahead(database, provider):
    provider.respond = lambda call: by_the_answer(call) if call.model == "cheap-judge" else Answer("Down", status=503)
    store_past(database, 60, odd=lambda number: number % 2)
    pipeline = deployed(database, provider)
    run(pipeline)
    order = pipeline.read(lambda connection: connection.execute(select(rejudging).order_by("place")).all())
    done = [row.done for row in order]
    assert len(done) == 60 and done == sorted(done, reverse=True) and not done[-1]
    assert all(each.first.passed for each in new_verdicts(pipeline))


def test_a_backfill_afterwards_counts_every_trace_once(database, provider, monkeypatch):
    monkeypatch.setattr(rejudge, "SAMPLE_SIZE", 10)
    store_past(database, 40)
    pipeline = deployed(database, provider)
    run(pipeline)
    assert new_verdicts(pipeline)
    rubric = pipeline.rubrics[NAME]
    ids = pipeline.read(backfill.unjudged_ids, NAME, rubric.version, None, None)
    queue_backfill(database, rubric, BackfillPlan(ids), export=False, batch=False)
    pipeline.judge(ids)
    assert sum(1 / each.sampling_probability for each in new_verdicts(pipeline)) == 100
    assert pipeline.read(rates_in_window)[0].pass_rate.value == approx(0.8)
    assert pipeline.read(backfill.unjudged_ids, NAME, rubric.version, None, None) == []


def test_a_backfill_queued_under_the_old_version_goes_on_under_the_new(database, provider):
    ids = store_past(database, 2)
    pipeline = deployed(database, provider)
    with database.write() as connection:
        jobs.add(connection, ids, [NAME], time.time(), version="v1")
        jobs.mark_orphans(connection, pipeline.rubrics, time.time() + 1)
        backfill.repin(connection, pipeline.rubrics)
    pipeline.judge(ids)
    assert len(new_verdicts(pipeline)) == 2


def test_serve_does_it_by_itself_and_exports_only_live_verdicts(cli, provider):
    with OtlpSink() as sink:
        deployment = Deployment(cli, judges=judges(provider), rubrics=[NAME], export=[sink.export()])
        database = Database.open(deployment.settings)
        ids = store_past(database, 20)
        with database.write() as connection:
            jobs.add(connection, ids[:1], [NAME], time.time(), version="v1")

        def judged_again():
            with database.read() as connection:
                [figure] = rates_in_window(connection)
            return (figure.judged, figure.left_out) == (20, 20)

        with deployment.serve():
            wait_for(lambda: judged_again() and sink.spans, "the past to be judged again", 60)
        database.close()
    assert [span.trace_id for span in sink.spans] == ids[:1]
