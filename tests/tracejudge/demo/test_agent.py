import time

import pytest

from judgecore.errors import UserError
from tests.support.otlp_sink import OtlpSink
from tracejudge.demo.agent import send_two_weeks


def test_every_run_that_is_reported_as_sent_was_acknowledged():
    with OtlpSink() as sink:
        sent = 0
        for more in send_two_weeks(sink.url, 250, time.time()):
            sent += more
            assert len({span.trace_id for span in sink.spans}) == sent
    assert sent == 250


def test_a_receiver_that_refuses_stops_the_demo():
    with OtlpSink() as sink, pytest.raises(UserError, match="stopped after 100 of 250 traces"):
        for _ in send_two_weeks(sink.url, 250, time.time()):
            sink.status = 400
