import sqlite3
from contextlib import closing

import orjson
import pytest

from tests.support.labelled_traffic import LabelledTraffic, request_text
from tests.support.replay import reply, shown, two_tiers
from tests.support.traces import agent_spans, request_of
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.agreement import stored_agreement
from tracejudge.queries.gold_set import gold_records
from worker.evals.calibration.run import run_calibration
from worker.evals.dataset_judge import DatasetJudge


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply("fail" if shown(call).get("answer") == "No." else "pass")) as serving:
        yield serving


def test_judge_finds_bursts_so_that_failures_and_drift_only_read(cli, provider):
    cli.configure(judges=two_tiers(provider, strong=None), rubrics=["task_success"])
    usual = [agent_spans(n, request=request_text(n), attributes={"user.id": f"user-{n}"}) for n in range(30)]
    script = [agent_spans(("script", n), answer="No.", attributes={"user.id": "script"}) for n in range(12)]
    spans = [span for trace in usual + script for span in trace]
    (cli.folder / "traces.pb").write_bytes(request_of(spans).SerializeToString())
    cli.run("judge", "traces.pb", "--all")
    with closing(sqlite3.connect(cli.folder / "tracejudge.db")) as connection, connection:
        assert connection.execute("SELECT count(*) FROM burst_verdicts").fetchone() == (12,)
        # The day now looks as if it had changed since it was searched.
        connection.execute("UPDATE burst_days SET judgments = 0")
    assert [each["verdicts"] for each in cli.json("failures") if each["kind"] == "burst"] == [12]
    assert [each["verdicts"] for each in cli.json("drift")[0]["bursts"]] == [12]
    with closing(sqlite3.connect(cli.folder / "tracejudge.db")) as connection:
        assert connection.execute("SELECT judgments FROM burst_days").fetchall() == [(0,)]


def test_calibrate_and_its_gold_file_give_the_agreement_pages_kappas(database, provider):
    traffic = LabelledTraffic(database, provider, 18)
    for labeller, every in ("Ana", 4), ("Bo", 6):
        traffic.label(lambda n, every=every: n % every > 0, labeller=labeller, offered=lambda n: 1 / (1 + n % 5))
    rubric = traffic.rubrics["task_success"]
    page = traffic.read(stored_agreement, rubric)
    exported = traffic.read(lambda connection: orjson.dumps(list(gold_records(connection, rubric.name))))
    for rows in None, orjson.loads(exported):
        result = run_calibration(DatasetJudge(traffic.settings, database, rubric), rows, 0)
        assert result.lines["cascade"].kappa.value == pytest.approx(page.judge.kappa.value)
        assert result.among_people == [(1, 2, 18, pytest.approx(page.people.kappa.value))]
