import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import evals
from tests.support.evals import rows_of
from tests.support.verdict_history import DAY, NOW, spread, store
from worker.evals.calibration.state import calibration_state

workspace = evals.workspace
GOLD = [*rows_of("right", human="pass"), *rows_of("wrong", human="fail", id="other")]


def state(workspace, now=NOW, **rubric_changes):
    with workspace.dataset_judge() as opened:
        return calibration_state(opened.database, replace(opened.rubric, **rubric_changes), opened.settings.judges, now)


def traffic(workspace, days_ago, **counts):
    """Each verdict stands for a hundred traces."""
    groups = [
        spread(count, 1, days_ago, probability=0.01, segments={"feature": feature, "version": str(days_ago)})
        for feature, count in counts.items()
    ]
    with workspace.dataset_judge() as opened:
        store(opened.database, *groups)


def test_a_calibration_holds_until_the_rubric_or_models_change_or_six_weeks_pass(workspace, database_url):
    sections = {"database": database_url}
    workspace.configure(sections=sections)
    assert state(workspace).state == "never"
    workspace.calibrate(GOLD, now=NOW - 100 * DAY)
    workspace.calibrate(GOLD)
    assert state(workspace).state == "current"
    summary = state(workspace).summary("task_success")
    assert summary == "kappa 1.00 on 2 labels: near-human, but on too few labels to be sure"
    assert state(workspace, NOW + 41 * DAY).state == "current"
    assert state(workspace, NOW + 43 * DAY).why == "it is over 6 weeks old"
    assert state(workspace, version="edited").why == "the rubric has changed"
    for tier in "cheap", "strong":
        workspace.configure(**{tier: "newer"}, sections=sections)
        assert (state(workspace).state, state(workspace).why) == ("stale", "the judge models have changed")


def test_trying_out_another_judge_leaves_the_usual_ones_calibration_current(workspace):
    workspace.calibrate(GOLD)
    workspace.configure(cheap="trial")
    workspace.calibrate(GOLD, now=NOW + 1)
    workspace.configure()
    assert state(workspace).state == "current"


@pytest.mark.parametrize("traffic_began_days_ago", [27, 20], ids=["before calibrating", "after calibrating"])
@pytest.mark.parametrize(("refunds", "why"), [(8, None), (20, "40% of the traffic has moved to another feature")])
def test_a_shift_in_the_traffic_makes_it_stale(workspace, database_url, traffic_began_days_ago, refunds, why):
    workspace.configure(sections={"database": database_url})
    workspace.calibrate(GOLD, now=NOW - 20 * DAY)
    traffic(workspace, traffic_began_days_ago, search=36, refunds=4)
    traffic(workspace, 7, search=40 - refunds, refunds=refunds)
    assert state(workspace).why == why


def test_the_state_and_the_distilled_judge_import_nothing_heavy():
    code = "import sys, worker.evals.calibration.state, worker.judging.distilled.judge; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "scipy", "sklearn", "openai", "anthropic"} & set(loaded)
