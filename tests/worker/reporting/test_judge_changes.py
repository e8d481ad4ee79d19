"""What a change of judge does to figures, calibrations and drift."""

import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.calibration import calibrations
from judgecore.store.calibration.calibrations import Calibrated
from judgecore.store.database import Database
from judgecore.store.verdicts import control_set
from judgecore.verdict import STRONG_JUDGE_CHANGED
from rubrics.config import Config
from rubrics.loader import load_rubric
from tests.support.pipeline import Pipeline
from tests.support.service import PRICE, judges, reply
from tests.support.traces import agent_traces, trace_id
from tests.support.verdict_history import NOW, spread, store, store_samples
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.drift.check import check_drift
from worker.evals.calibration.state import calibration_state
from worker.judging.tiers import cascade_version
from worker.reporting.rates import rates_in_window

RUBRIC = load_rubric("task_success")
CHEAP, STRONG = ({"provider": "openai", "model": model, "api_key": "key"} for model in ("small", "large"))


def judges_with(**changes):
    return Settings(judges={"cheap": [CHEAP], "strong": [STRONG, STRONG | {"model": "other"}]} | changes).judges


@pytest.mark.parametrize(
    ("changes", "stale", "same_first_tier"),
    [
        ({"escalate": {"confidence_below": 0.9}}, True, True),
        ({"strong": [STRONG]}, True, True),
        ({"strong": []}, True, True),
        ({"panel": {"strong": 2}}, True, True),
        ({"cheap": [CHEAP | {"effort": "high"}]}, True, False),
        ({"cheap": [CHEAP | {"context_tokens": 8000}]}, True, False),
        ({"escalate": {"bottom_share": 0, "audit_share": 0.5}}, False, True),
        ({"cheap": [CHEAP | {"api_key": "new", "timeout_seconds": 5, "context_tokens": 90_000}]}, False, True),
    ],
)
def test_a_calibration_goes_stale_with_whatever_changes_a_verdict(tmp_path, changes, stale, same_first_tier):
    database, before, after = Database.scratch(tmp_path), judges_with(), judges_with(**changes)
    old, new = (cascade_version(RUBRIC, each) for each in (before, after))
    with database.write() as connection:
        calibrations.save(connection, Calibrated(RUBRIC.name, RUBRIC.version, old, NOW, 200, 0.8, "fit"))
    assert calibration_state(database, RUBRIC, after, NOW).state == ("stale" if stale else "current")
    assert (old.split("/")[0] == new.split("/")[0]) == same_first_tier
    database.close()


def test_two_strong_judges_never_share_a_rate(database):
    answers = {"cheap-judge": reply("pass", 0.5), "strong-judge": reply("pass"), "stricter": reply("fail")}
    with SimulatedProvider(lambda call: answers[call.model]) as provider:
        before = Pipeline(database, judges=judges(provider), rubrics=["task_success"])
        before.now -= 60
        before.restart()
        before.decide(agent_traces(range(4), failed=True))
        before.judge([trace_id(0)])
        answers["strong-judge"] = Answer("Overloaded", status=529)
        with pytest.raises(UserError):
            before.judge([trace_id(1)], stall_seconds=0)
        swapped = judges(provider) | {"strong": [provider.judge("anthropic", "stricter", price=PRICE)]}
        after = Pipeline(database, judges=swapped, rubrics=["task_success"])
        after.judge([trace_id(1), trace_id(2)])
        [figure] = after.read(rates_in_window)
    assert (figure.pass_rate.value, figure.judged, figure.left_out, figure.waiting) == (0, 1, 2, 1)
    assert (figure.previous.pass_rate.value, figure.previous.pending) == (1, 0)
    [late] = after.verdicts(trace_ids=[trace_id(1)])
    assert (late.final.label, late.final.flags) == ("fail", (STRONG_JUDGE_CHANGED,))


def test_drift_and_the_judge_control_set_keep_their_past_when_the_strong_judge_changes(database):
    old = store(database, spread(700, 0.9, 14, judge_version="small/large/0.7"))
    store(database, spread(700, 0.6, 7, judge_version="small/other/0.7"))
    check_drift(database, Config.of(Settings()), NOW)
    store_samples(database, old[:1])
    with database.write() as connection:
        [alert] = alerts.listed(connection)
        control_set.freeze(connection, old[:1])
        assert connection.execute(control_set.results.select()).one().judge_version == "small"
    assert (alert.change.previous, alert.change.current) == pytest.approx((0.9, 0.6), abs=0.005)
