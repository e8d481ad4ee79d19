import time
from types import SimpleNamespace

import pytest

from exporters.delivery.loop import deliver_once
from exporters.delivery.queues import alert_queues
from exporters.sink import SinkDown
from judgecore.errors import DatabaseUnavailable, UserError
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest import refusals
from judgecore.store.queues import deliveries, inline_buffer, jobs, movement, outbox, schedule, workers
from judgecore.times import DAY, HOUR
from rubrics.config import Config
from sampler.otlp.fragments import split
from sampler.pull import progress
from sampler.pull.cursor import Cursor
from tests.support.hooks import Hook
from tests.support.pipeline import Pipeline
from tests.support.programs import free_port
from tests.support.service import PRICE, Deployment, judges, reply
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tests.worker.providers.asking import Worker
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from tracejudge.queries.stalls import find_stalls
from tracejudge.service import stall_alerts
from worker import retention
from worker.alerts.alerting import raise_alert
from worker.providers.batch.batches import advance_batches
from worker.queue.runner import queues_with_keys
from worker.queue.scheduled_run import run_scheduled

EXPORT = [{"type": "otlp", "endpoint": "http://127.0.0.1:9"}]


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply()) as running:
        yield running


class Watched(Pipeline):
    """A pipeline whose worker and scheduler leave in the database what running ones would."""

    def write(self, change, *arguments, **options):
        with self.database.write() as connection:
            return change(connection, *arguments, **options)

    def pass_time(self, seconds, worker=True, schedule_runs=True):
        self.write(movement.record, self.now)
        self.now += seconds
        if worker:
            able = queues_with_keys(self.settings.judges, self.rubrics)
            offers = [workers.QueueCapacity(name, self.rubrics[name].version, tier, 8) for name, tier in able]
            self.write(workers.announce, "worker", 8, self.now + 120, offers)
        if worker and schedule_runs:
            self.write(state.increase, movement.SCHEDULED_RUNS, 1)
        self.write(movement.record, self.now)

    def stalls(self):
        return {stall.queue: stall for stall in find_stalls(self.database, self.settings, self.rubrics, self.now)}

    def alerting(self):
        return [queue for queue, stall in self.stalls().items() if not stall.has_other_alert]

    def try_judging(self, keys):
        with pytest.raises(UserError, match="The work is kept"):
            self.judge(map(trace_id, keys), stall_seconds=0)


@pytest.fixture
def watched(database, provider):
    prepared = Watched(database, judges=judges(provider, bottom_share=0, audit_share=0), export=EXPORT)
    prepared.now -= 60
    prepared.restart()
    return prepared


def test_a_judge_that_answers_503_stalls_although_verdicts_from_code_go_on(watched, provider):
    provider.respond = lambda call: Answer("Down", status=503)
    watched.decide(agent_traces([1], failed=True))
    watched.try_judging([1])
    watched.pass_time(600)
    assert watched.stalls() == {}
    watched.pass_time(HOUR - 600)
    watched.write(
        lambda connection: connection.exec_driver_sql(
            "INSERT INTO verdict_totals VALUES ('task_success', 'fail', '', '', 1)"
        )
    )
    assert watched.alerting() == ["judging"]
    assert "cheap-judge" in watched.stalls()["judging"].detail
    assert "503" in watched.stalls()["judging"].detail
    provider.respond = lambda call: reply()
    watched.judge([trace_id(1)])
    assert "judging" not in watched.stalls()


def test_a_strong_tier_that_is_down_stalls_by_itself(watched, provider):
    provider.respond = lambda call: reply("pass", 0.5) if call.model == "cheap-judge" else Answer("Down", status=503)
    watched.decide(agent_traces([1], failed=True))
    watched.try_judging([1])
    watched.pass_time(HOUR)
    assert watched.alerting() == ["escalation"]


def test_a_paused_judge_or_a_spent_cap_is_shown_and_gets_no_second_alert(watched, provider):
    provider.respond = lambda call: Answer("Bad key", status=401)
    watched.decide(agent_traces([1], failed=True))
    watched.try_judging([1])
    watched.pass_time(DAY)
    assert (list(watched.stalls()), watched.alerting()) == (["judging"], [])
    [paused] = watched.read(alerts.listed)
    watched.write(alerts.end, type(paused)(paused.key, "operational", "", "", paused.started_at, ended_at=watched.now))
    assert watched.alerting() == ["judging"]
    watched.write(raise_alert, watched.settings, "budget_spent", "The daily cap is spent", "", watched.now)
    assert watched.alerting() == []


def test_a_draining_backlog_and_a_wait_for_a_batch_are_no_stall(watched):
    watched.decide(agent_traces([1, 2], failed=True))
    watched.pass_time(HOUR)
    assert watched.alerting() == ["judging"]
    watched.judge([trace_id(1)])
    assert "judging" not in watched.stalls()
    [left] = watched.read(jobs.of_traces, [trace_id(2)])
    watched.pass_time(DAY / 2)
    watched.write(jobs.save, [left._replace(batch=True, due_at=watched.now + 900)], "batch", "due_at")
    assert "judging" not in watched.stalls()


def test_a_batch_api_that_cannot_be_reached_stalls(database):
    judge = {"provider": "openai", "model": "judge", "base_url": f"http://127.0.0.1:{free_port()}", "price": PRICE}
    watched = Watched(database, judges={"cheap": [judge], "strong": []})
    watched.write(jobs.add, ["trace"], ["task_success"], watched.now, batch=True)
    with Worker(database, judge) as worker:
        worker.ask_together([1], batch=True, trace_id="trace")
        advance_batches(database, worker.settings, time.time())
    watched.pass_time(HOUR)
    [job] = watched.read(jobs.of_traces, ["trace"])
    watched.write(jobs.save, [job._replace(due_at=watched.now + 900)], "due_at")
    assert "The batch API of the judge" in watched.stalls()["judging"].detail


def test_jobs_that_no_worker_has_a_key_for_stall(database):
    watched = Watched(database)
    watched.decide(agent_traces([1], failed=True))
    watched.pass_time(HOUR)
    assert watched.alerting() == ["judging"]
    assert "ANTHROPIC_API_KEY" in watched.stalls()["judging"].detail


def test_jobs_of_a_rubric_that_no_worker_has_stall_even_if_one_takes_them_for_orphans(watched):
    watched.decide(agent_traces([1], failed=True))
    watched.pass_time(HOUR, worker=False)
    watched.write(workers.announce, "with other rubrics", 8, watched.now + 15)
    watched.write(jobs.mark_orphans, {}, watched.now)
    assert "No running worker has both the rubric task_success" in watched.stalls()["judging"].detail


def test_a_missing_worker_broker_or_scheduler_is_one_alert(watched):
    watched.decide(agent_traces([1], failed=True))
    watched.write(outbox.add, ["export.otlp"], [outbox.OutboxItem(b"")], watched.now)
    watched.pass_time(HOUR, worker=False)
    assert (list(watched.stalls()), watched.alerting()) == (["workers", "judging", "export.otlp"], ["workers"])
    watched.write(outbox.clear, "export.otlp")
    watched.pass_time(1, schedule_runs=False)
    assert watched.alerting() == ["scheduler", "judging"]
    watched.write(schedule.start, ["metrics"], watched.now)
    watched.write(schedule.mark_sent, ["metrics"], watched.now, watched.now + 10)
    assert watched.alerting() == ["broker"]


def test_an_idle_or_stopped_service_has_no_stall(watched):
    watched.pass_time(3 * DAY)
    assert watched.stalls() == {}
    watched.now += 3 * DAY
    assert watched.stalls() == {}


def test_a_sink_that_answers_401_stalls_until_it_takes_something(database):
    with Hook(lambda post: (401, b"Who are you?")) as hook:
        watched = Watched(database, alerts=[{"type": "webhook", "url": hook.url}])
        [(queue, sink)] = alert_queues(watched.settings).items()
        watched.write(raise_alert, watched.settings, "key", "Title", "Detail.", watched.now)
        with pytest.raises(SinkDown):
            deliver_once(database, queue, sink)
        watched.pass_time(HOUR)
        assert watched.alerting() == ["alerts.webhook"]
        assert "401" in watched.stalls()[queue].detail
        hook.answer = lambda post: (200, b"ok")
        deliver_once(database, queue, sink)
        assert watched.stalls() == {}


def test_one_item_that_a_working_sink_refuses_is_no_stall(watched):
    watched.write(outbox.add, ["export.otlp"], [outbox.OutboxItem(b"")], watched.now)
    [item] = watched.write(outbox.lease, "export.otlp", watched.now, watched.now, 1)
    watched.write(outbox.refuse, item.id, "400", watched.now)
    watched.pass_time(HOUR)
    assert watched.alerting() == ["export.otlp"]
    watched.write(deliveries.count, "export.otlp", "delivered")
    watched.pass_time(DAY)
    assert watched.stalls() == {}


def test_undecided_and_held_traces_stall_but_a_wait_for_the_root_does_not(watched):
    watched.decide(request_of(agent_spans(1)[1:]))
    watched.pass_time(1700)
    assert watched.stalls() == {}
    watched.write(inline_buffer.add_spans, split(agent_traces([2]), watched.settings).fragments, watched.now)
    watched.pass_time(1500)
    assert (list(watched.stalls()), watched.alerting()) == (["deciding", "in-line"], ["deciding"])
    watched.wait(0)
    assert "deciding" not in watched.stalls()
    assert "in-line" in watched.alerting()


def test_refused_ingest_stalls_unless_it_was_brief(watched):
    watched.write(refusals.record, refusals.Refusals(watched.now - 20, watched.now, "The buffer is full."))
    assert watched.stalls() == {}
    watched.pass_time(600)
    watched.write(refusals.record, refusals.Refusals(watched.now, watched.now, "The buffer is full."))
    assert "The buffer is full." in watched.stalls()["ingest"].detail
    watched.pass_time(HOUR)
    assert watched.stalls() == {}


@pytest.mark.parametrize("error", ["answered 401", None])
def test_a_pull_source_that_fails_or_does_nothing_stalls(database, error):
    watched = Watched(database, pull=[{"type": "tempo", "url": "http://127.0.0.1:9"}])
    stored = progress.PullProgress(Cursor.starting(watched.settings.pull[0], int(watched.now)), error=error)
    watched.write(progress.save, "tempo", stored)
    watched.pass_time(HOUR)
    assert watched.alerting() == ["pull.tempo"]
    stored.error = None
    watched.write(progress.save, "tempo", stored)
    assert watched.stalls() == {}


def test_a_scheduled_job_that_keeps_failing_stalls_until_it_succeeds(watched, monkeypatch):
    def run():
        watched.write(schedule.start, ["retention"], 0)
        watched.write(schedule.mark_sent, ["retention"], 0, 0)
        run_scheduled(watched.database, Config.of(watched.settings), "retention")

    with monkeypatch.context() as patched:
        patched.setattr(retention, "expire_old", lambda *_: 1 / 0)
        run()
    watched.pass_time(HOUR)
    assert "ZeroDivisionError" in watched.stalls()["schedule.retention"].detail
    run()
    assert watched.stalls() == {}


@pytest.fixture
def clock(monkeypatch):
    moment = SimpleNamespace(now=time.time())
    monkeypatch.setattr(stall_alerts, "time", SimpleNamespace(time=lambda: moment.now, monotonic=lambda: moment.now))
    return moment


def test_a_stall_is_announced_once_by_any_number_of_processes_and_ends(watched, clock):
    processes = [stall_alerts.StallAlerts(watched.database, watched.settings, watched.rubrics) for _ in range(2)]
    # This one has no such sink, and so sees no stall.
    processes.append(stall_alerts.StallAlerts(watched.database, watched.settings.changed(export=()), watched.rubrics))

    def run_for(minutes):
        for _ in range(minutes // 5):
            watched.pass_time(300)
            clock.now = watched.now
            for process in processes:
                process.check()
        return [(alert.title, alert.status) for alert in watched.read(alerts.listed, 0)]

    watched.write(outbox.add, ["export.otlp"], [outbox.OutboxItem(b"")], watched.now)
    assert run_for(15) == []
    assert run_for(45) == [("Nothing is reaching export.otlp", "firing")]
    watched.write(outbox.clear, "export.otlp")
    assert run_for(10) == [("Nothing is reaching export.otlp", "resolved")]


def test_a_lost_database_is_announced_without_it(tmp_path, clock, monkeypatch):
    def lost():
        raise DatabaseUnavailable("It is away.")

    with Hook() as hook:
        watched = Watched(Database.scratch(tmp_path), alerts=[{"type": "webhook", "url": hook.url}])
        process = stall_alerts.StallAlerts(watched.database, watched.settings, watched.rubrics)
        with monkeypatch.context() as patched:
            patched.setattr(watched.database, "write", lost)
            for _ in range(6):
                clock.now += 600
                with pytest.raises(DatabaseUnavailable):
                    process.check()
        process.check()
        process.check()
    assert [post.json["status"] for post in hook.posts] == ["firing", "resolved"]
    assert hook.posts[0].json["id"] == hook.posts[1].json["id"]


def test_status_and_doctor_show_stalls_and_status_shows_the_jobs_of_a_removed_rubric(cli):
    deployment = Deployment(cli)
    database = Database.open(deployment.settings)
    with database.write() as connection:
        jobs.add(connection, ["a", "b"], ["task_success", "removed"], time.time() - HOUR)
    database.close()
    [status] = cli.json("status")
    assert [stall["queue"] for stall in status["stalls"]] == ["workers", "judging"]
    assert (status["pending"], status["jobs_without_rubric"]) == (2, {"removed": 2})
    assert any("2 jobs wait for the rubric removed" in note and "deleted" in note for note in status["notes"])
    assert "No worker is running" in cli.run("doctor", status=1).stdout


@pytest.mark.parametrize("is_running", [False, True])
def test_a_backlog_fails_doctor_only_while_serve_runs_so_that_it_can_be_started(cli, is_running):
    database = Database.open(Deployment(cli).settings)
    with database.write() as connection:
        jobs.add(connection, ["a"], ["task_success"], time.time() - HOUR)
        if is_running:
            movement.record(connection, time.time())
    database.close()
    findings = {finding["check"]: finding["ok"] for finding in cli.json("doctor", status=1)}
    assert findings["queues.workers"] is not is_running
