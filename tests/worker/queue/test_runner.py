import asyncio
import time

import pytest

from judgecore.errors import UserError
from judgecore.store.queues import jobs
from judgecore.store.verdicts import unjudged
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.judging import evaluator
from worker.queue.job_results import requeue
from worker.queue.runner import MAX_TRIES, running


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply()) as running_provider:
        yield running_provider


@pytest.fixture
def pipeline(database, provider):
    prepared = Pipeline(database, judges=judges(provider, bottom_share=0, audit_share=0))
    prepared.now -= 60
    prepared.restart()
    prepared.decide(agent_traces([1, 2], failed=True))
    return prepared


BOTH = [trace_id(1), trace_id(2)]


@pytest.mark.parametrize(
    ("cheap", "reason"),
    [(reply("pass", 0.5, "A hunch."), "low_confidence"), ("Looks fine to me!", "unusable_reply")],
)
def test_the_strong_tier_decides_without_seeing_the_cheap_verdict(pipeline, provider, cheap, reason):
    provider.respond = lambda call: cheap if call.model == "cheap-judge" else reply("fail", 0.9, "It failed.")
    pipeline.judge(BOTH[:1])
    [verdict] = pipeline.verdicts()
    assert (verdict.escalation, verdict.final.tier, verdict.final.label) == (reason, "strong", "fail")
    assert verdict.first.input_tokens and verdict.strong.input_tokens
    assert verdict.cost_usd > verdict.strong.cost_usd > 0
    first, second = provider.calls
    assert (first.system, first.user) == (second.system, second.user)


def test_a_refusal_gives_no_score(pipeline, provider):
    provider.respond = lambda call: Answer(stop="refusal")
    pipeline.judge(BOTH[:1])
    [verdict] = pipeline.verdicts()
    assert (verdict.status, verdict.final.score, verdict.final.error_code) == ("unscored", None, "refusal")


def test_a_strong_outage_delays_the_verdict_and_the_cheap_call_is_not_repeated(pipeline, provider):
    outage = Answer("Overloaded", status=529)
    provider.respond = lambda call: reply("pass", 0.5) if call.model == "cheap-judge" else outage
    with pytest.raises(UserError, match="The work is kept"):
        pipeline.judge(BOTH[:1], stall_seconds=0)
    assert (pipeline.verdicts(), len(pipeline.verdicts(status="pending"))) == ([], 1)
    provider.respond = lambda call: reply("fail")
    pipeline.judge(BOTH[:1])
    assert [(each.first.label, each.final.label) for each in pipeline.verdicts()] == [("pass", "fail")]
    assert sum(call.model == "cheap-judge" for call in provider.calls) == 1


def test_a_slow_call_holds_up_no_other_and_is_freed_at_the_end_of_a_drain(pipeline, provider):
    provider.respond = lambda call: Answer(reply(), delay=600 if "order 1" in call.user else 0)

    async def run():
        async with running(pipeline.database, pipeline.settings, pipeline.rubrics) as runner:
            await runner.take([job.id for job in pipeline.read(jobs.of_traces, BOTH)])
            while not pipeline.verdicts():
                await asyncio.sleep(0.05)
            await runner.drain(0)

    asyncio.run(run())
    assert [verdict.trace_id for verdict in pipeline.verdicts()] == [trace_id(2)]
    assert [(job.state, job.tries) for job in pipeline.read(jobs.of_traces, BOTH)] == [("waiting", 0)]


def test_a_spare_job_waits_for_its_turn_and_is_freed_by_a_drain(pipeline, provider):
    provider.respond = lambda call: Answer(reply(), delay=0.3)
    settings = pipeline.settings.changed(judges=pipeline.settings.judges.changed(concurrency=1))

    async def run():
        async with running(pipeline.database, settings, pipeline.rubrics) as runner:
            await runner.take([job.id for job in pipeline.read(jobs.of_traces, BOTH)])
            assert [job.state for job in pipeline.read(jobs.of_traces, BOTH)] == ["running", "running"]
            while not provider.calls:
                await asyncio.sleep(0.01)

    asyncio.run(run())
    assert (len(provider.calls), len(pipeline.verdicts())) == (1, 1)
    assert [(job.state, job.tries) for job in pipeline.read(jobs.of_traces, BOTH)] == [("waiting", 0)]


def test_jobs_of_an_abandoned_backfill_do_not_hold_up_the_drift_test(pipeline):
    assert pipeline.read(unjudged.oldest, "task_success", 0, 0)
    with pipeline.database.write() as connection:
        jobs.mark_orphans(connection, {}, time.time())
    assert pipeline.read(unjudged.oldest, "task_success", 0, 0) is None


def test_a_job_is_claimed_once_until_its_lease_runs_out(pipeline):
    now, rubrics = time.time(), pipeline.rubrics
    with pipeline.database.write() as connection:
        queue = jobs.JobQueue("task_success", escalated=False)
        ids = jobs.mark_sent(connection, queue, [], now, now + 10, most_out=1)
        assert len(ids) == 1
        assert jobs.mark_sent(connection, queue, [], now, now + 10, most_out=1) == []
        assert len(jobs.claim(connection, ids, rubrics, "dead", now, now + 15)) == 1
        assert jobs.claim(connection, ids, rubrics, "alive", now + 14, now + 29) == []
        assert [job.tries for job in jobs.claim(connection, ids, rubrics, "alive", now + 15, now + 30)] == [2]
        assert jobs.lock_held(connection, ids, "dead") == set()


def test_a_poison_trace_is_set_aside_as_unscored_and_can_be_retried(pipeline, monkeypatch):
    real, attempts = evaluator.judge_transcript, []

    async def choke(rubric, transcript, *rest):
        if "order 1" in transcript.request:
            attempts.append(1)
            raise RuntimeError
        return await real(rubric, transcript, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(evaluator, "judge_transcript", choke)
        pipeline.judge(BOTH)
    assert len(attempts) == MAX_TRIES
    assert [(each.trace_id, each.final.error_code) for each in pipeline.verdicts(status="unscored")] == [
        (trace_id(1), "set_aside")
    ]
    with pipeline.database.write() as connection:
        requeue(connection, pipeline.settings, jobs.set_aside(connection), time.time())
    pipeline.judge(BOTH)
    assert [verdict.status for verdict in pipeline.verdicts()] == ["scored", "scored"]
