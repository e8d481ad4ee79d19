from dataclasses import replace

import orjson
import pytest
from prometheus_client.parser import text_string_to_metric_families

from exporters.delivery.loop import deliver_once
from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from judgecore.settings import Settings
from judgecore.store.providers import spend
from judgecore.store.queues import jobs, outbox
from judgecore.store.verdicts.sums import verdict_totals
from judgecore.verdict import Escalation
from rubrics.config import Config
from sampler.otlp.records import read_attributes
from tests.support.otlp_sink import OtlpSink
from tests.support.verdict_history import DAY, NOW, judgment, spread, store, verdict
from worker.reporting.metrics import metrics_text, push_metrics


def scrape(database, settings=None, now=NOW):
    """Values by name, less its prefix, and then the label values in the order of their names."""
    text = metrics_text(database, Config.of(settings or Settings()), now).decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {key(sample.name, sample.labels): sample.value for sample in samples}


def key(name, labels):
    return name.removeprefix("tracejudge_"), *(labels[label] for label in sorted(labels))


def count(database, *verdicts):
    with database.write() as connection:
        verdict_totals.add(connection, verdicts)


def test_an_empty_deployment_has_counters_at_zero_and_no_pass_rate(database):
    found = scrape(database)
    assert found["verdicts_total", "unscored", "task_success"] == found["queue_age_seconds", "judging"] == 0
    assert not [name for name, *_ in found if name.startswith("pass_rate")]


def test_the_pass_rate_is_weighted_and_has_its_interval(database):
    today = {"days_ago": 0.3, "days": 0.2}
    store(database, spread(90, 1.0, probability=0.1, **today), spread(100, 0.0, failed_tools=("find",), **today))
    store(database, spread(100, 0.0, days_ago=5, days=1, probability=0.1))
    found = scrape(database)
    low, rate, high = (found[f"pass_rate{end}", "task_success", "1d"] for end in ("_low", "", "_high"))
    assert rate == pytest.approx(0.9) and low < rate < high
    assert found["pass_rate", "task_success", "7d"] == pytest.approx(0.45)
    assert found["pass_rate_verdicts", "task_success", "1d"] == 190
    assert (found["traces_today", "sampled"], found["traces_today", "not_sampled"]) == (190, 810)


def test_a_verdict_counts_once_and_when_it_is_finished(database):
    pending = verdict(True, escalation=Escalation.AUDIT)
    count(database, pending, verdict(True), verdict(None), verdict(None), verdict(True, rubric="removed"))
    count(database, replace(pending, strong=judgment(False, "strong")), verdict(True))
    found = scrape(database)
    assert [found["verdicts_total", result, "task_success"] for result in ("pass", "fail", "unscored")] == [2, 1, 2]
    assert found["escalations_total", "audit", "task_success"] == 1
    assert found["unscored_total", "malformed", "task_success"] == 2
    assert not [series for series in found if "removed" in series]


def test_what_traces_say_adds_no_series(database):
    store(database, [verdict(True)])
    before = scrape(database).keys()
    store(database, [verdict(True, segments={"user": str(n)}, failed_tools=(f"tool {n}",)) for n in range(50)])
    assert scrape(database).keys() == before


def test_spend_is_the_days_alone(database):
    midnight = spend.midnight_before(NOW)
    booked = {midnight - DAY: spend.SpendTotals(calls=9, usd=9.0), midnight: spend.SpendTotals(calls=2, usd=0.25)}
    with database.write() as connection:
        spend.add(connection, {spend.SpendKey(slot, "cheap", "small", False): tally for slot, tally in booked.items()})
    found = scrape(database)
    assert (found["spend_today_usd", "small", "cheap"], found["judge_calls_today", "small", "cheap"]) == (0.25, 2)


def test_batch_jobs_do_not_age_the_urgent_queue(database):
    with database.write() as connection:
        jobs.add(connection, ["a", "b"], ["task_success"], NOW - 30)
        jobs.add(connection, ["c"], ["task_success"], NOW - 5000, batch=True)
        jobs.add(connection, ["d"], ["removed"], NOW - 9000)
    found = scrape(database)
    assert [found["queue_age_seconds", queue] for queue in ("judging", "judging_batch")] == [30, 5000]
    assert found["queue_items", "judging"] == 2


def test_a_sinks_outage_and_recovery_show(database):
    with OtlpSink() as receiver:
        settings = Settings(export=[receiver.export()])
        sink = verdict_sink(settings.export[0])
        with database.write() as connection:
            outbox.add(connection, ["export.otlp"], [outbox.OutboxItem(orjson.dumps(verdict(True)))] * 3, 1000)
        receiver.status = 503
        with pytest.raises(SinkDown):
            deliver_once(database, "export.otlp", sink)
        during = scrape(database, settings, 1060)
        receiver.status = 200
        deliver_once(database, "export.otlp", sink)
        after = scrape(database, settings, 1060)
    series = [(name, "export.otlp") for name in ("queue_items", "queue_age_seconds", "sink_delivered_total")]
    assert ([during[each] for each in series], [after[each] for each in series]) == ([3, 60, 0], [0, 0, 3])
    assert after["sink_failures_total", "down", "export.otlp"] == 1


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_otlp_carries_the_same_values_and_a_failing_sink_holds_up_no_other(database, protocol, caplog):
    count(database, *store(database, spread(20, 0.5, days_ago=1, days=1)))
    with OtlpSink() as down, OtlpSink() as up:
        down.status = 503
        settings = Settings(export=[down.export(metrics=True), up.export(protocol, metrics=True), up.export()])
        push_metrics(database, Config.of(settings), NOW - 60)
        push_metrics(database, Config.of(settings), NOW)
    _, request = up.requests["metrics"]
    metrics = request.resource_metrics[0].scope_metrics[0].metrics
    pushed = {
        key(metric.name, read_attributes(point.attributes)): point.as_double
        for metric in metrics
        for point in (*metric.sum.data_points, *metric.gauge.data_points)
    }
    assert pushed == scrape(database, settings)
    [verdicts] = [metric.sum for metric in metrics if metric.name == "tracejudge_verdicts_total"]
    assert verdicts.is_monotonic and verdicts.data_points[0].start_time_unix_nano == (NOW - 60) * 10**9
    assert "Metrics did not reach otlp: " in caplog.text
