"""Figures and drift while sampled traces wait for a verdict."""

import orjson
import pytest
from pytest import approx

from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.ingest import decisions, samples
from judgecore.store.ingest.decisions import SamplingDecision
from judgecore.store.queues import jobs
from judgecore.tally import EvaluatorVersion
from judgecore.trace import Sample, Trace, Transcript
from judgecore.verdict import Escalation
from rubrics.config import Config
from tests.support.console import running_console, words_of
from tests.support.verdict_history import DAY, NOW, spread, store, verdict
from tests.worker.reporting.test_metrics import scrape
from tracejudge.output.report import print_report
from tracejudge.queries.rates.report import gather_report
from worker.drift.check import check_drift
from worker.drift.week_over_week import compare_weeks
from worker.reporting.rates import daily_trend, rates_in_window

SEARCH, CHAT = {"feature": "search"}, {"feature": "chat"}


def leave_waiting(database, *groups, version=None):
    """Stores the traces of these verdicts as the sampler does, with a job each and no verdict."""
    with database.write() as connection:
        for each in (each for group in groups for each in group):
            key, at, chance = each.trace_id, each.traced_at, each.sampling_probability
            segments = orjson.dumps(each.segments).decode()
            decisions.save(
                connection, [SamplingDecision(key, at, at, "", each.stratum, segments, chance, sampled=True)]
            )
            samples.add(connection, [Sample(Trace(key, 1, each.span, Transcript()), at, each.stratum, chance)], at)
            jobs.add(connection, [key], [each.rubric], at, version=version)


def figures(database, **options):
    with database.read() as connection:
        return rates_in_window(connection, **options)


@pytest.mark.parametrize("their_rate", [0, 1])
def test_the_interval_holds_the_truth_however_the_waiting_traces_turn_out(database, their_rate):
    store(database, spread(150, 0.92, 2, 1))
    leave_waiting(database, spread(15, their_rate, 1, 1, probability=0.1))
    [figure] = figures(database)
    assert (figure.waiting, figure.waiting_share, figure.pass_rate.value) == (15, approx(0.5), approx(0.92))
    for level in (figure.pass_rate, figure.mean_score, figure.cheap_tier):
        assert level.low < (0.92 + their_rate) / 2 < level.high
    assert figures(database, until=NOW - DAY)[0].waiting == 0


def test_each_segment_stratum_and_day_allows_for_its_own_waiting_traces(database):
    store(database, spread(200, 0.9, 4, 4, segments=SEARCH), spread(20, 0.9, 4, 1, segments=CHAT))
    leave_waiting(database, spread(60, 0, 0.1, 0.1, segments=CHAT), spread(5, 0, 0.1, 0.1, failed_tools=("find",)))
    search, chat = figures(database, by="feature")
    assert (search.waiting, chat.waiting, chat.waiting_share) == (0, 60, approx(0.75))
    assert search.pass_rate.low > 0.8 and chat.pass_rate.low < 0.9 / 4
    assert [(each.segment, each.waiting, bool(each.pass_rate)) for each in figures(database, by="stratum")] == [
        ("successes", 60, True),
        ("failed_tools", 5, False),
    ]
    with database.read() as connection:
        *earlier, today = daily_trend(connection, EvaluatorVersion("task_success", "v1", "j1"), NOW - 4 * DAY, NOW)
    assert (today.waiting, {day.waiting for day in earlier}) == (65, {0})
    assert today.pass_rate.low < 0.3


def test_a_few_seconds_of_backlog_and_another_versions_backfill_leave_the_interval_as_it_was(database):
    store(database, spread(2000, 0.9, 1, 1))
    [before] = figures(database)
    leave_waiting(database, [verdict(True, NOW - 2), verdict(True, NOW - 1)])
    leave_waiting(database, spread(50, 0, 1, 1), version="v2")
    [figure] = figures(database)
    assert (figure.waiting, figure.pass_rate) == (2, approx(before.pass_rate, abs=0.001))


def test_verdicts_that_await_a_strong_tier_which_has_never_answered_widen_the_interval(database):
    store(database, spread(300, 1, 1, 1), spread(100, 1, 1, 1, escalation=Escalation.LOW_CONFIDENCE))
    assert figures(database)[0].pass_rate.low <= 0.75

    unusable = store(database, [verdict(None, escalation=Escalation.UNUSABLE_REPLY) for _ in range(3)])
    leave_waiting(database, unusable)
    with database.write() as connection:
        found = {job.trace_id: job for job in jobs.of_traces(connection, [each.trace_id for each in unusable])}
        jobs.save(connection, [found[each.trace_id]._replace(escalated=each) for each in unusable], "escalated")
    assert figures(database)[0].waiting == 3


def test_a_rubric_of_which_every_trace_waits_says_so(database):
    leave_waiting(database, spread(7, 1, 1, 1))
    [record] = [figure.record() for figure in figures(database)]
    assert (record["waiting"], record["pass_rate"], record["rubric_version"]) == (7, None, None)


def test_the_report_the_metrics_and_the_overview_show_what_waits_and_the_earlier_rate(database, capsys, monkeypatch):
    store(database, spread(300, 0.9, 3, 1), [verdict(False, rubric_version="v2")])
    leave_waiting(database, spread(3, 1, 0.01, 0.01))
    monkeypatch.setenv("COLUMNS", "200")
    print_report(gather_report(database, Config.of(Settings()), None, None, None, NOW))
    printed = capsys.readouterr().out
    assert "before the change" in printed and "90.0% (" in printed and "3 (75%)" in printed
    assert scrape(database)["pass_rate_waiting", "task_success", "1d"] == 3
    monkeypatch.setattr("tracejudge.console.pages.overview_page.time.time", lambda: NOW)
    with running_console(database) as console:
        page = words_of(console.get("/"))
    assert "Before the change, 90.0% passed" in page and "Waiting for a verdict 3 for 75.0% of the traffic" in page

    store(database, spread(199, 0.5, 0.01, 0.01, rubric_version="v2"))
    assert figures(database)[0].previous is None


@pytest.mark.parametrize("others_go_on", [False, True])
@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_a_backlog_is_no_drift_though_only_empty_answers_are_judged(database, others_go_on):
    """A tenth of the answers are empty throughout. In the last minutes the rest of one segment's have to wait."""
    store(database, spread(2100, 0.9, 22, 21, segments=CHAT))
    if others_go_on:
        store(database, spread(2200, 0.9, 22, 22, segments=SEARCH))
    burst = spread(300, 0.9, 0.002, 0.002, segments=CHAT)
    store(database, [each for each in burst if not each.first.passed])
    leave_waiting(database, [each for each in burst if each.first.passed])
    settings = Settings()
    check_drift(database, Config.of(settings), NOW)
    with database.read() as connection:
        assert alerts.listed(connection) == []
        found = {each.segment: each for each in compare_weeks(connection, settings.drift, [], NOW)}
    assert {each.state for each in found.values()} == {"ok"}
    assert (found["feature=chat"].waiting, found["feature=chat"].first_tier["current"]) == (270, approx(0.9, abs=0.01))


@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_a_real_fall_is_announced_with_what_waits(database):
    store(database, spread(1400, 0.9, 21, 14), spread(700, 0.6, 7))
    leave_waiting(database, spread(40, 0.6, 0.1, 0.1))
    check_drift(database, Config.of(Settings()), NOW)
    with database.read() as connection:
        [alert] = alerts.listed(connection)
    assert alert.record()["waiting"] == 40 and "waiting for a verdict, and are left out: 40" in alert.detail
