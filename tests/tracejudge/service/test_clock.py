from dataclasses import asdict
from types import SimpleNamespace

import pytest

from judgecore.store.providers import circuit_breakers
from judgecore.store.queues import inline_buffer, jobs, movement, outbox, schedule, workers
from judgecore.times import HOUR
from sampler.otlp.fragments import split
from sampler.pull import progress
from sampler.pull.cursor import Cursor
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_traces, trace_id
from tracejudge.service import clock
from worker.providers.admission.circuit_breaker import CircuitBreaker

QUEUE = jobs.JobQueue("task_success", escalated=False)


@pytest.fixture
def pipeline(database, monkeypatch):
    """It holds work at every stage. Its `now` is the system clock, and the monotonic clock stands still."""
    export = [{"type": "otlp", "endpoint": "http://127.0.0.1:9", "inline": True}]
    busy = Pipeline(database, export=export, pull=[{"type": "tempo", "url": "http://127.0.0.1:9"}])
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: busy.now, monotonic=lambda: 0))
    busy.decide(agent_traces([1, 2], failed=True))
    busy.receive(agent_traces([3], failed=True))
    now = busy.now
    with database.write() as connection:
        jobs.claim(connection, jobs.mark_sent(connection, QUEUE, [], now, now, 1), busy.rubrics, "one", now, now + 15)
        workers.announce(connection, "one", 8, now + 15)
        inline_buffer.add_spans(connection, split(agent_traces([3]), busy.settings).fragments, now + 120)
        outbox.add(connection, ["export.otlp"], [outbox.OutboxItem(b"leased"), outbox.OutboxItem(b"next")], now)
        outbox.lease(connection, "export.otlp", now, now + 30, 1)
        schedule.start(connection, ["pull"], now + 2)
        circuit_breakers.put(
            connection,
            "judge",
            asdict(CircuitBreaker("judge", paused_at=now, probe_at=now + 60, throttled_until=now + 9)),
        )
        cursor = Cursor.starting(busy.settings.pull[0], int(now))
        cursor.rest_until["recent"] = now + 10
        progress.save(connection, "tempo", progress.PullProgress(cursor, retry_at=now + 10))
        movement.record(connection, now)
    return busy


def due(pipeline, seconds):
    """What could be taken up so many seconds from now."""
    now = pipeline.now + seconds
    with pipeline.database.read() as connection:
        return {
            "jobs": sum(due_at <= now for _, due_at in jobs.due_times(connection, [1, 2])),
            "items": len(outbox.lease(connection, "export.otlp", now, now, 10)),
            "held": inline_buffer.any_due(connection, now),
            "workers": workers.alive(connection, now),
        }


@pytest.mark.parametrize("while_running", [True, False])
def test_after_a_step_back_everything_is_due_as_soon_as_it_was(pipeline, while_running):
    if while_running:
        service_clock = clock.ServiceClock(pipeline.database, pipeline.settings)
    pipeline.now -= HOUR
    if not while_running:
        service_clock = clock.ServiceClock(pipeline.database, pipeline.settings)
    assert service_clock.now() == pipeline.now
    assert due(pipeline, 0) == {"jobs": 1, "items": 1, "held": False, "workers": 1}
    assert due(pipeline, 120) == {"jobs": 2, "items": 2, "held": True, "workers": 0}
    assert pipeline.read(schedule.any_due, ["pull"], pipeline.now + 2)
    gate = CircuitBreaker(**pipeline.read(circuit_breakers.load)["judge"])
    assert (gate.open_for(pipeline.now), gate.busy_for(pipeline.now), gate.paused_at) == (0, 0, pipeline.now)
    source = pipeline.read(progress.load, "tempo")
    assert source.retry_at <= pipeline.now
    assert "recent" in source.cursor.windows_due(pipeline.settings.pull[0], pipeline.now + 1, int(pipeline.now) + 1)
    pipeline.wait(0)
    assert pipeline.decision(trace_id(3)) is None
    pipeline.wait(pipeline.settings.sampling.quiet_seconds)
    assert pipeline.decision(trace_id(3)).sampled


def test_a_step_forward_ends_no_lease_or_wait_however_many_processes_notice(pipeline):
    clocks = [clock.ServiceClock(pipeline.database, pipeline.settings) for _ in range(2)]
    pipeline.now += HOUR
    assert [(each.now(), each.steps) for each in clocks] == [(pipeline.now, 1)] * 2
    assert due(pipeline, 0) == {"jobs": 1, "items": 1, "held": False, "workers": 1}
    assert due(pipeline, 120) == {"jobs": 2, "items": 2, "held": True, "workers": 0}
    pipeline.wait(0)
    assert pipeline.decision(trace_id(3)) is None
