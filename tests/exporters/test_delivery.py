import time

import pytest

from exporters.delivery import deliver_once
from exporters.inline import SpanForwarder
from exporters.sink import SinkDown
from judgecore.settings import Settings
from judgecore.store import outbox
from tests.support.otlp_sink import OtlpSink
from tests.support.traces import agent_traces, trace_id


@pytest.fixture
def queued(database):
    with database.write() as connection:
        items = [outbox.Item(agent_traces([key]).SerializeToString()) for key in range(10)]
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
