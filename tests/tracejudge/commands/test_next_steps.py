"""Checks that the commands tell a new user what to do next."""

import time
from contextlib import closing

import pytest
from typer.testing import CliRunner

from judgecore.settings import Settings
from judgecore.store.database import Database
from rubrics.config import Config
from tests.support.labelled_traffic import LabelledTraffic, ScriptedJudge
from tracejudge.cli import app
from tracejudge.commands.runs.rubric_drafts import run_tune
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.output.report import print_report
from tracejudge.queries.rates.report import gather_report


@pytest.mark.parametrize("group", [[], ["rubrics"], ["failures"], ["alerts"]])
def test_no_summary_in_a_list_of_commands_is_cut_short(group):
    _, commands = CliRunner().invoke(app, [*group, "--help"], terminal_width=78).output.split("Commands:")
    assert "..." not in commands


def test_tuning_says_which_rubrics_to_keep_and_the_report_then_says_that_its_rate_is_old(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    url = "sqlite:///tracejudge.db"
    with SimulatedProvider(ScriptedJudge()) as provider, closing(Database.open(Settings(database=url))) as database:
        traffic = LabelledTraffic(database, provider, 24)
        traffic.label()

        def config(*rubrics):
            return Config.of(Settings(database=url, **traffic.sections | {"rubrics": rubrics}))

        def report(rubric):
            print_report(gather_report(database, config(rubric), None, None, None, time.time()))
            return capsys.readouterr().out

        run_tune(config("task_success", "conversation_success"), "task_success", None, agreed=True, as_json=False)
        assert "it must also have the others: conversation_success." in capsys.readouterr().out
        before, after = report("task_success"), report("task_success.tuned.yaml")
    assert "`tracejudge calibrate --rubric task_success`" in before
    assert "backfill" not in before
    assert "`tracejudge backfill --rubric task_success`" in after
