from tests.support.service import reply
from tests.worker.drift.test_causes import judged_fall
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.judging import retry

BUSY = Answer("Slow down.", status=429, headers={"retry-after": "0.05"})


def test_a_busy_judge_is_waited_for(watch):
    refusals = [BUSY] * 5
    with SimulatedProvider(lambda call: refusals.pop() if refusals else reply("pass")) as provider:
        judged_fall(watch, provider)
        [alert] = [alert for alert in watch.check() if alert.change]
    assert alert.change.judge_checked and len(provider.calls) == 65


def test_a_judge_that_stays_down_does_not_hold_back_the_alert(watch, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_ANSWER_TIMEOUT_SECONDS", 0)
    with SimulatedProvider(lambda call: Answer("Oops.", status=500)) as provider:
        judged_fall(watch, provider)
        [alert] = [alert for alert in watch.check() if alert.change]
    assert not alert.change.judge_checked
