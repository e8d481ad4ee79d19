import time

import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest.counts import traffic
from rubrics.config import Config
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.budget.estimate import estimate_bill
from worker.budget.prices import TYPICAL_OUTPUT_TOKENS
from worker.budget.spending import spending


def six_hours_of_traffic(pipeline, traces=400):
    """One trace in four has a failed tool call."""
    start = time.time() - 7 * 3600
    spans = (agent_spans(n, failed=n % 4 == 0, at=start + n * 6 * 3600 / traces) for n in range(traces))
    pipeline.decide(request_of([span for trace in spans for span in trace]))


def test_the_estimate_comes_close_to_the_bill_that_follows(database):
    def respond(call):
        return Answer(reply(), output_tokens=TYPICAL_OUTPUT_TOKENS)

    with SimulatedProvider(respond) as provider:
        pipeline = Pipeline(database, judges=judges(provider))
        six_hours_of_traffic(pipeline)
        rows = estimate_bill(database, Config.of(pipeline.settings), 0, None).rows
        assert provider.calls == []
        pipeline.judge(map(trace_id, range(400)))
    assert [(row.stratum, row.traces) for row in rows] == [
        ("failed_tools", pytest.approx(400, rel=0.02)),
        ("successes", pytest.approx(1200, rel=0.02)),
    ]
    assert sum(row.usd for row in rows) == pytest.approx(4 * spending(database, 0, time.time()).usd, rel=0.2)


def test_traffic_whose_transcripts_have_expired_does_not_swell_the_daily_rate(database):
    pipeline = Pipeline(database)
    with database.write() as connection:
        traffic.add(connection, {traffic.TrafficKey(0, "", "successes", "{}"): traffic.Count(1000, 1000, 100)})
    six_hours_of_traffic(pipeline, 40)
    rows = estimate_bill(database, Config.of(pipeline.settings), 0, None).rows
    assert sum(row.traces for row in rows) == pytest.approx(160, rel=0.15)


def test_without_a_key_the_command_prices_the_default_judges_and_says_what_does_not_fit(cli):
    database = Database.open(Settings(database=f"sqlite:///{cli.folder}/tracejudge.db"))
    six_hours_of_traffic(Pipeline(database), 40)
    database.close()
    shown = cli.run("estimate", "--traces-per-day", 1_000_000).stdout
    assert "250,000" in shown and "would be thinned" in shown and "gpt-6-luna" in shown
    assert [row["usd"] > 0 for row in cli.json("estimate")] == [True, True]


def test_too_little_traffic_is_explained(database):
    pipeline = Pipeline(database)
    with pytest.raises(UserError, match="No sampled trace"):
        estimate_bill(database, Config.of(pipeline.settings), 0, None)
    pipeline.decide(request_of(agent_spans(1, failed=True)))
    with pytest.raises(UserError, match="--traces-per-day"):
        estimate_bill(database, Config.of(pipeline.settings), 0, None)
