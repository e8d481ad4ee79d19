import asyncio
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs, workers
from judgecore.store.queues.jobs import JobQueue
from judgecore.trace import Transcript
from rubrics.checks import process
from rubrics.checks.methods import CodeCheck
from tests.support.pipeline import Pipeline
from tests.support.programs import wait_for
from tests.support.service import PRICE, Deployment, judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.queue import runner as runner_module
from worker.queue.dispatch import send_due_jobs
from worker.queue.job_limits import JobLimiter
from worker.queue.runner import queues_with_keys, running

FIRST, STRONG = JobQueue("task_success", False), JobQueue("task_success", True)


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply()) as running_provider:
        yield running_provider


def decided(database, count, **sections):
    pipeline = Pipeline(database, **sections)
    pipeline.now -= 60
    pipeline.restart()
    pipeline.decide(agent_traces(range(count), failed=True))
    return pipeline


def started(turns, wanted, seconds=0):
    """Which of the (queue, size) pairs get a turn, if none ever gives it back."""
    began = []

    async def hang(queue, size):
        async with turns.taken(queue, size):
            began.append((queue, size))
            await asyncio.Event().wait()

    async def run():
        tasks = [asyncio.create_task(hang(*each)) for each in wanted]
        await asyncio.sleep(0)
        await asyncio.sleep(seconds)
        seen = list(began)
        for task in tasks:
            task.cancel()
        return seen

    return asyncio.run(run())


def test_a_queue_that_hangs_keeps_neither_all_turns_nor_all_bytes():
    wanted = [(STRONG, 10)] * 5 + [(FIRST, 10)]
    assert started(JobLimiter([FIRST, STRONG], 2, 1000, 600), wanted) == [(STRONG, 10)] * 2
    assert started(JobLimiter([FIRST, STRONG], 2, 1000, 0), wanted, 0.05) == [(STRONG, 10)] * 2 + [(FIRST, 10)]
    assert started(JobLimiter([FIRST, STRONG], 100, 30, 600), wanted) == [(STRONG, 10)] * 3 + [(FIRST, 10)]


def test_only_the_transcripts_being_judged_are_loaded(database, provider, monkeypatch):
    pipeline = decided(database, 12, judges=judges(provider, bottom_share=0, audit_share=0))
    ids = [trace_id(key) for key in range(12)]
    monkeypatch.setattr(runner_module, "_MOST_BYTES_FOR_MODELS", 3 * max(pipeline.read(samples.sizes, ids).values()))
    get, loaded = samples.get, []
    monkeypatch.setattr(samples, "get", lambda connection, wanted: loaded.extend(wanted) or get(connection, wanted))
    provider.respond = lambda call: Answer(reply(), delay=600)

    async def run():
        async with running(database, pipeline.settings, pipeline.rubrics) as runner:
            await runner.take([job.id for job in pipeline.read(jobs.of_traces, ids)])
            await asyncio.to_thread(wait_for, lambda: len(provider.calls) >= 3, "the calls")
            await runner.drain(0)

    asyncio.run(run())
    assert len(loaded) == 3


def test_one_passing_failure_does_not_put_off_an_old_job_for_long(database, provider):
    pipeline = decided(database, 1, judges=judges(provider))
    [job] = pipeline.read(jobs.of_traces, [trace_id(0)])
    with database.write() as connection:
        jobs.save(connection, [job._replace(created_at=job.created_at - 3600)], "created_at")
    provider.respond = lambda call: Answer("Busy", status=500)

    async def run():
        async with running(database, pipeline.settings, pipeline.rubrics) as runner:
            await runner.take([job.id])
            await runner.wait()

    asyncio.run(run())
    [job] = pipeline.read(jobs.of_traces, [trace_id(0)])
    assert job.error and job.due_at < time.time() + 5


def test_a_hanging_check_holds_up_no_other_rubric(tmp_path, provider):
    (tmp_path / "hang.py").write_text(
        f"import os, time\ndef check(_):\n    while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)\n"
        "    return True"
    )
    (tmp_path / "hangs.yaml").write_text("description: Hangs.\ncheck: {python: {file: hang.py, function: check}}")
    (tmp_path / "polite.yaml").write_text("description: Is it polite?\ncheck: {not_regex: idiot}")
    rubrics = [tmp_path / "hangs.yaml", tmp_path / "polite.yaml", "task_success"]
    section = judges(provider, bottom_share=0, audit_share=0) | {"concurrency": 4}
    pipeline = decided(Database.scratch(tmp_path), 8, judges=section, rubrics=rubrics)
    waiting = pipeline.read(jobs.of_traces, [trace_id(key) for key in range(8)])

    async def run():
        async with running(pipeline.database, pipeline.settings, pipeline.rubrics) as runner:
            for name in pipeline.rubrics:
                await runner.take([job.id for job in waiting if job.rubric == name])
            await asyncio.to_thread(wait_for, lambda: len(pipeline.verdicts(status="scored")) == 16, "the others")
            assert len(pipeline.verdicts(rubric="hangs")) < 8
            (tmp_path / "go").touch()

    asyncio.run(run())


def test_a_check_that_ignores_its_time_limit_is_killed(monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 1)
    rule = "import signal, time\ndef check(_):\n    signal.setitimer(signal.ITIMER_REAL, 0)\n    time.sleep(600)"
    check = CodeCheck("python", rule, "deaf.py", "check")
    assert asyncio.run(process.run_check(check, Transcript(), 0.2)).reason.startswith("check_timeout")


def test_each_queue_is_filled_by_itself_and_only_if_a_worker_takes_it(database):
    sent, now = [], time.time()
    broker = SimpleNamespace(send_task=lambda _task, ids, queue, **_: sent.extend([queue] * len(ids[0])))
    with database.write() as connection:
        for age, rubric in enumerate(["quick", "stuck", "untaken"]):
            jobs.add(connection, map(str, range(10)), [rubric], now - age)
        offers = [workers.QueueCapacity(name, "1", False, 4) for name in ("quick", "stuck")]
        workers.announce(connection, "worker", 4, now + 15, offers)
        # Another worker's settings may lack these rubrics.
        jobs.mark_orphans(connection, {}, now + 1)
    for _ in range(2):
        send_due_jobs(broker, database, now)
    assert sent == ["tracejudge.first.quick"] * 4 + ["tracejudge.first.stuck"] * 4
    with database.read() as connection:
        assert {job.rubric for job in jobs.of_traces(connection, ["9"]) if job.state == "orphaned"} == {"untaken"}


def test_a_worker_with_one_providers_key_does_that_tier_and_leaves_the_other(database, provider):
    section = judges(provider) | {"strong": [{"provider": "anthropic", "model": "strong-judge", "price": PRICE}]}
    pipeline = decided(database, 1, judges=section)
    able = queues_with_keys(pipeline.settings.judges, pipeline.rubrics)
    assert able == [FIRST, JobQueue("conversation_success", escalated=False)]
    provider.respond = lambda call: reply("pass", 0.5)

    async def run():
        async with running(database, pipeline.settings, pipeline.rubrics, queues=able) as runner:
            for _ in range(2):
                with database.write() as connection:
                    ids = jobs.end_backoff(connection, [trace_id(0)], pipeline.rubrics, time.time())
                await runner.take(ids)
                await runner.wait()

    asyncio.run(run())
    [job] = pipeline.read(jobs.of_traces, [trace_id(0)])
    assert (job.queue, job.state, job.tries, len(provider.calls)) == (STRONG, "waiting", 0, 1)


def test_a_worker_with_no_key_does_the_code_checks_and_leaves_the_rest_to_one_that_has(cli, provider, redis):
    (cli.folder / "polite.yaml").write_text("description: Is it polite?\ncheck: {not_regex: idiot}")
    deployment = Deployment(cli, broker=redis.url, rubrics=["task_success", "./polite.yaml"])
    with ExitStack() as stack:
        keyless = stack.enter_context(deployment.serve())
        deployment.post(agent_traces(range(10), failed=True))
        wait_for(lambda: deployment.status().verdicts == 10, "the code checks")
        deployment.configure(judges=judges(provider))
        stack.enter_context(deployment.serve("worker"))
        deployment.post(agent_traces(range(10, 30), failed=True))
        status = deployment.settled(30)
    assert (status.verdicts, status.unscored, status.set_aside) == (60, 0, 0)
    assert "Traceback" not in keyless.output()
