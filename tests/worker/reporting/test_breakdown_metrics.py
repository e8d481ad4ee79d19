from pytest import approx

from judgecore.settings import Settings
from rubrics.config import Config
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.verdict_history import NOW, spread, store, verdict
from tests.worker.reporting.test_metrics import scrape
from tracejudge.queries.rates.failures import gather_failures
from worker.reporting import breakdown_metrics
from worker.reporting.metrics import push_metrics
from worker.reporting.rates import rates_in_window
from worker.reporting.window import RateWindow


def series(found, name, window="7d"):
    return {key[1:]: value for key, value in found.items() if key[0] == name and key[-1] == window}


def test_each_segments_rate_is_that_of_a_report_filtered_to_it(database):
    shop = {"service": "shop", "environment": "prod"}
    store(database, spread(60, 0.9, 6, 5, probability=0.1, segments=shop | {"version": "1"}))
    store(
        database,
        spread(40, 0.5, 3, 3, segments=shop | {"version": 'a "2"\n'}),
        spread(30, 0.7, 3, 3, segments={"service": "bank"}),
    )
    found = scrape(database)
    rates = series(found, "segment_pass_rate")
    assert len(rates) == 8
    for key, rate in rates.items():
        _, environment, _, service, version, _ = key
        named = {"service": service, "environment": environment, "version": version}
        with database.read() as connection:
            window = RateWindow.last(7 * 86400, NOW)
            [report] = rates_in_window(connection, *window, segments={k: v for k, v in named.items() if v})
        others = (found[f"segment_pass_rate_{end}", *key] for end in ("low", "high", "verdicts"))
        assert (rate, *others) == approx((*report.pass_rate, report.judged))
    assert rates["service", "", "task_success", "shop", "", "7d"] == approx(560 / 640)


def test_the_shares_of_modes_are_those_of_failures_and_are_pushed_too(database):
    name_modes(database, "Rude", "Loops")
    store_sorted(database, traffic(100, {"Rude": 0.2, "Loops": 0.1, "Odd": 0.05}, 5, 5, segments={"service": "shop"}))
    store(database, traffic(50, {"Rude": 0.2}, 1, 1))
    [failures] = gather_failures(database, Config.of(Settings()), NOW).rubrics
    shares = {key[0]: share for key, share in series(scrape(database), "failure_mode_share").items()}
    assert shares == approx({part.name: part.share.value for part in failures.parts}) and len(shares) == 4
    with OtlpSink() as sink:
        push_metrics(database, Config.of(Settings(export=[sink.export(metrics=True)])), NOW)
    pushed = {
        each.name: each.gauge.data_points
        for each in sink.requests["metrics"][0].resource_metrics[0].scope_metrics[0].metrics
    }
    assert shares["Rude"] in [point.as_double for point in pushed["tracejudge_failure_mode_share"]]
    assert approx(0.65) in [point.as_double for point in pushed["tracejudge_segment_pass_rate"]]


def test_only_the_largest_groups_and_modes_get_series(database):
    names = [f"Mode {n}" for n in range(25)]
    name_modes(database, *names)
    rare = [verdict(False, reasoning=names[n % 25], segments={"service": f"s{n}"}) for n in range(60)]
    store_sorted(database, rare, [verdict(True, segments={"service": "zoo"}) for _ in range(40)])
    found = scrape(database)
    rates, shares = series(found, "segment_pass_rate"), series(found, "failure_mode_share")
    assert len(rates) == 50 and "zoo" in {key[3] for key in rates}
    assert len(shares) == 23 and sum(shares.values()) == approx(0.6)


def test_slow_breakdowns_are_renewed_in_the_background(database, monkeypatch):
    def verdicts(later):
        return sum(series(scrape(database, now=NOW + later), "segment_pass_rate_verdicts").values())

    monkeypatch.setattr(breakdown_metrics, "_QUICK_SECONDS", 0)
    store(database, [verdict(True, segments={"service": "shop"})])
    assert verdicts(0) == 1
    store(database, [verdict(True, segments={"service": "shop"})])
    assert verdicts(60) == 1
    wait_for(lambda: not breakdown_metrics._renewing.locked(), "the renewal")
    store(database, [verdict(True, segments={"service": "shop"})])
    assert (verdicts(60.000001), verdicts(400)) == (2, 3)
