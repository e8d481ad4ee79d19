import time

import pytest

from judgecore.errors import UserError
from tests.support.otlp_sink import OtlpSink
from tracejudge.demo.agent import count_traces, send_visits
from tracejudge.demo.script import two_weeks

VISITS = list(two_weeks(250))


def test_every_run_that_is_reported_as_sent_was_acknowledged():
    with OtlpSink() as sink:
        sent = 0
        for more in send_visits(sink.url, VISITS, time.time()):
            sent += more
            assert len({span.trace_id for span in sink.spans}) == sent
    assert sent == count_traces(VISITS) > 250


def test_a_receiver_that_refuses_stops_the_demo():
    message = f"stopped after {count_traces(VISITS[:50])} of {count_traces(VISITS)} traces"
    with OtlpSink() as sink, pytest.raises(UserError, match=message):
        for _ in send_visits(sink.url, VISITS, time.time()):
            sink.status = 400
