import time
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import orjson
import pytest
from sqlalchemy import update

from exporters.alerts import alert_sink
from exporters.delivery.loop import deliver_once
from exporters.inline import SpanForwarder
from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.alert import Alert
from judgecore.compression import zstd
from judgecore.errors import DatabaseUnavailable
from judgecore.settings import Settings
from judgecore.store.queues import outbox
from tests.exporters.judged import plain, sink_settings
from tests.support.hooks import Hook
from tests.support.otlp_sink import OtlpSink
from tests.support.traces import agent_traces, trace_id
from worker.alerts.alerting import notice


@pytest.fixture
def queued(database):
    with database.write() as connection:
        items = [outbox.OutboxItem(zstd.compress(agent_traces([key]).SerializeToString())) for key in range(10)]
        outbox.add(connection, ["one", "other"], items, time.time())
    with OtlpSink() as backend:
        yield backend, SpanForwarder(Settings(export=[backend.export()]).export[0])


def left(database):
    with database.read() as connection:
        return {queue: backlog.items for queue, backlog in outbox.backlog(connection).items()}


def test_a_sink_that_is_down_keeps_its_items_in_order(database, queued):
    backend, sink = queued
    backend.status, backend.retry_after = 503, 7
    with pytest.raises(SinkDown) as down:
        deliver_once(database, "one", sink)
    assert (down.value.retry_after, left(database)) == (7, {"one": 10, "other": 10})
    backend.status = 200
    assert (deliver_once(database, "one", sink), deliver_once(database, "one", sink)) == (10, 0)
    assert [span.trace_id for span in backend.spans[::3]] == [trace_id(key) for key in range(10)]
    assert left(database) == {"other": 10}


def test_one_refused_item_holds_up_no_other_and_is_kept_for_later(database, queued):
    backend, sink = queued
    backend.refuses = lambda span: span.trace_id == trace_id(3)
    deliver_once(database, "one", sink)
    assert len(backend.spans) == 27
    assert (deliver_once(database, "one", sink), left(database)["one"]) == (0, 1)


def test_a_partial_success_is_not_sent_again(database, queued):
    backend, sink = queued
    backend.drops = lambda span: span.trace_id == trace_id(3)
    deliver_once(database, "one", sink)
    assert (len(backend.spans), left(database)) == (27, {"other": 10})


def test_a_batch_is_not_sent_again_because_the_database_failed_just_after_it(database, queued, monkeypatch):
    backend, sink = queued
    writes = iter([database.write, Mock(side_effect=DatabaseUnavailable("The disk is full.")), database.write])
    monkeypatch.setattr(database, "write", lambda: next(writes)())
    deliver_once(database, "one", sink)
    assert (len(backend.spans), left(database)) == (30, {"other": 10})


def deliver(database, queue, sink, attempts):
    for _ in range(attempts):
        with suppress(SinkDown):
            deliver_once(database, queue, sink)


def age(database, **values):
    with database.write() as connection:
        connection.execute(update(outbox.outbox).values(values))


@pytest.mark.parametrize(
    ("protocol", "status"), [("http/protobuf", 500), ("http/protobuf", 403), ("grpc", 500), ("grpc", 412)]
)
def test_items_that_make_a_working_sink_fail_hold_up_no_other(database, queued, protocol, status):
    backend, _ = queued
    backend.refusal, backend.refuses = status, lambda span: span.trace_id in (trace_id(0), trace_id(1))
    deliver_once(database, "one", SpanForwarder(Settings(export=[backend.export(protocol)]).export[0]))
    assert (len(backend.spans), left(database)["one"]) == (24, 2)


def test_a_whole_batch_that_fails_makes_way(database, queued):
    backend, sink = queued
    sink.batch_size = 5
    backend.refusal, backend.refuses = 500, lambda span: span.trace_id in map(trace_id, range(5))
    deliver(database, "one", sink, attempts=2)
    assert (len(backend.spans), left(database)["one"]) == (15, 5)


def test_an_item_that_cannot_be_sent_at_all_holds_up_no_other(database, receiver):
    sink = verdict_sink(sink_settings(receiver.export()))
    with database.write() as connection:
        outbox.add(connection, ["one"], [outbox.OutboxItem(b"{}"), outbox.OutboxItem(orjson.dumps(plain()))], 0)
    deliver_once(database, "one", sink)
    assert (len(receiver.spans), left(database)) == (1, {"one": 1})


def test_an_outage_of_500s_costs_few_requests_and_no_item_however_old(database, queued):
    backend, sink = queued
    backend.status = 500
    age(database, created_at=0, refusals=1000)
    with pytest.raises(SinkDown, match="500"):
        deliver_once(database, "one", sink)
    assert (backend.attempts, left(database)["one"]) == (4, 10)
    backend.status = 200
    deliver_once(database, "one", sink)
    assert len(backend.spans) == 30


@pytest.mark.parametrize(("status", "days", "kept"), [(400, 2, 1), (400, 4, 0), (500, 4, 1), (500, 31, 0)])
def test_an_item_that_a_working_sink_never_takes_is_given_up(database, queued, status, days, kept):
    backend, sink = queued
    backend.refusal, backend.refuses = status, lambda span: span.trace_id == trace_id(3)
    age(database, created_at=time.time() - days * 86400, refusals=50)
    deliver_once(database, "one", sink)
    assert left(database).get("one", 0) == kept


class Paging:
    """A web hook with its queue. A title stands for an alert."""

    def __init__(self, database, hook):
        self.database, self.hook, self.alerts = database, hook, {}
        self.settings = Settings(alerts=[{"type": "webhook", "url": hook.url}])
        self.sink = alert_sink(self.settings.alerts[0])

    def queue(self, *titles, age=0):
        """A title's second mention ends its alert."""
        for title in titles:
            now, known = time.time() - age, self.alerts.get(title)
            alert = Alert(title, "operational", title, "", now)
            self.alerts[title] = replace(known, ending="recovered", ended_at=now) if known else alert
            with self.database.write() as connection:
                outbox.add(connection, ["hook"], [outbox.OutboxItem(notice(self.settings, self.alerts[title]))], now)

    def deliver(self, attempts=1):
        deliver(self.database, "hook", self.sink, attempts)
        return [f"{post.json['title']} {post.json['status']}" for post in self.hook.posts]


@pytest.fixture
def paging(database):
    with Hook() as hook:
        yield Paging(database, hook)


@pytest.mark.parametrize("status", [400, 500])
def test_an_alert_that_is_not_taken_holds_up_only_its_own_end(paging, status):
    paging.hook.answer = lambda post: (status if post.json["text"].startswith("a") else 200, b"")
    paging.queue("a", "b", age=100)
    assert paging.deliver() == ["b firing"]
    paging.queue("a", "b")
    assert paging.deliver() == ["b firing", "b resolved"]
    paging.hook.answer = lambda post: (200, b"")
    assert paging.deliver()[2:] == ["a firing", "a resolved"]


def test_alerts_keep_their_whole_order_through_a_short_outage(paging):
    statuses = iter([500, 200, 500, 500, 200, 200, 200])
    paging.hook.answer = lambda post: (next(statuses), b"")
    paging.queue("a", "b", "a", "b")
    assert paging.deliver(attempts=4) == ["a firing", "b firing", "a resolved", "b resolved"]


def test_an_end_waits_while_another_process_sends_the_start(database, paging):
    paging.queue("a", age=1)
    with database.write() as connection:
        outbox.lease(connection, "hook", time.time(), time.time() + 30, 1)
    paging.queue("a")
    assert (paging.deliver(), left(database)) == ([], {"hook": 2})
