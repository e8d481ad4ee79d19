import pytest
from pytest import approx

from judgecore.store import alerts
from judgecore.store.failures.failures import failures
from judgecore.store.verdicts import control_set
from rubrics.config import Config
from rubrics.loader import load_rubric
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.service import judges, reply
from tests.support.verdict_history import DAY, NOW, spread, store_samples
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.judging.tiers import tier_version
from worker.retention import erase_traces, expire_old


def segment(**segments):
    return {"segments": segments}


def only_change(watch):
    [alert] = watch.check()
    return alert.change


def test_quality_names_the_segment_that_accounts_for_it(watch):
    watch.store(spread(1000, 0.9, 14, 14, **segment(feature="search")))
    watch.store(spread(300, 0.9, 14, **segment(feature="refunds")), spread(300, 0.4, 7, **segment(feature="refunds")))
    change = only_change(watch)
    [culprit] = change.culprits
    assert (change.cause, culprit.name) == ("quality", "feature=refunds")
    assert (culprit.previous, culprit.current) == approx((0.9, 0.4), abs=0.01)


def test_a_new_version_that_does_worse_beside_the_old_is_a_variant_alert_and_not_drift_as_well(watch):
    watch.store(spread(600, 0.9, 14, 14, **segment(version="1")), spread(400, 0.5, 7, **segment(version="2")))
    [alert] = watch.check()
    assert (alert.kind, alert.segments["version"]) == ("variant", ("2",))


def test_a_new_version_that_does_worse_than_the_one_it_replaced_is_quality_and_is_named(watch):
    watch.store(spread(600, 0.9, 14, **segment(version="1")))
    watch.store(spread(400, 0.5, 7, **segment(version="2")))
    change = only_change(watch)
    assert (change.cause, change.culprits[0].name) == ("quality", "version=2")


def test_steady_segments_whose_shares_moved_are_traffic_mix(watch):
    easy, hard = segment(feature="faq"), segment(feature="refunds")
    watch.store(spread(600, 0.95, 14, **easy), spread(100, 0.5, 14, **hard))
    watch.store(spread(200, 0.95, 7, **easy), spread(500, 0.5, 7, **hard))
    change = only_change(watch)
    assert (change.cause, change.culprits[0].name) == ("traffic_mix", "feature=refunds")
    assert watch.readings()["feature=refunds"].state != "drift"


def test_more_failed_tools_are_tool_failures_and_the_tool_is_named(watch):
    watch.store(spread(1000, 0.9, 14, 14), spread(60, 0.3, 14, 14, failed_tools=("weather",)))
    watch.store(spread(300, 0.3, 7, failed_tools=("search",)))
    change = only_change(watch)
    assert (change.cause, [culprit.name for culprit in change.culprits]) == ("tool_failures", ["failed_tool=search"])


def test_the_modes_that_grew_are_the_themes_and_come_with_examples_that_erasure_removes(watch, database_url):
    name_modes(watch.database, "rude", "wrong date", "invented refund policy")
    store_sorted(watch.database, traffic(500, {"rude": 0.05, "wrong date": 0.05}, 14))
    worse = traffic(500, {"rude": 0.05, "wrong date": 0.05, "invented refund policy": 0.3}, 7)
    later = {each.trace_id: each for each in store_sorted(watch.database, worse)}
    [alert] = watch.check()
    [theme] = alert.change.themes
    assert theme.phrase == "invented refund policy"
    assert (theme.previous, theme.current) == approx((0, 0.75), abs=0.08)
    of_theme = [example.trace_id for example in alert.examples if example.theme == theme.phrase]
    assert of_theme and all("refund policy" in later[trace_id].first.reasoning for trace_id in of_theme)
    assert {example.period for example in alert.examples} == {"previous", "current"}
    erase_traces(watch.database, watch.settings, of_theme[:1], None)
    with watch.database.read() as connection:
        assert alerts.get(connection, alert.id).examples == alert.examples[1:]


@pytest.mark.parametrize(("rate_before", "themes"), [(0.9, 0), (1, 1)])
def test_a_theme_is_new_only_if_there_were_no_failures_before_and_not_if_they_have_expired(watch, rate_before, themes):
    name_modes(watch.database, "invented refund policy")
    store_sorted(watch.database, spread(500, rate_before, 14))
    with watch.database.write() as connection:
        connection.execute(failures.delete())
    store_sorted(watch.database, spread(500, 0.6, 7, reasoning="invented refund policy"))
    assert len(only_change(watch).themes) == themes


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply("pass" if "good answer" in call.user else "fail")) as running:
        yield running


def judged_fall(watch, provider, **drift):
    watch.configure(judges=judges(provider), drift={"regression_size": 60} | drift)
    rubric = load_rubric("task_success")
    versions = {"rubric_version": rubric.version, "judge_version": tier_version(rubric, watch.settings.judges)}
    store_samples(watch.database, watch.store(spread(300, 0.9, 14, **versions), spread(300, 0.5, 7, **versions)))


def frozen(watch):
    with watch.database.read() as connection:
        return control_set.frozen_ids(connection, "task_success")


@pytest.mark.parametrize(("harsher", "cause"), [(True, "judge"), (False, "quality")])
def test_the_judge_control_set_is_judged_before_an_alert(watch, provider, harsher, cause):
    judged_fall(watch, provider)
    if harsher:
        provider.respond = lambda call: reply("pass" if len(provider.calls) % 2 else "fail")
    change = only_change(watch)
    assert (change.cause, change.judge_checked, len(provider.calls)) == (cause, True, 60)


def test_failures_are_named_and_sorted_before_an_alert_so_that_it_has_themes(watch, provider):
    watch.configure(judges=judges(provider), drift={"regression_size": 0})
    rubric = load_rubric("task_success")
    versions = {"rubric_version": rubric.version, "judge_version": tier_version(rubric, watch.settings.judges)}
    usual = {"The reply was rude": 0.1}
    watch.store(traffic(300, usual, 14, **versions), traffic(300, usual | {"It invented a policy": 0.3}, 7, **versions))
    [theme] = only_change(watch).themes
    assert (theme.phrase, theme.previous, theme.current) == ("It invented a policy", 0, approx(0.75, abs=0.03))


def test_the_frozen_set_is_judged_weekly_and_outlives_expiry_but_not_erasure(watch, database_url, provider):
    judged_fall(watch, provider)
    watch.check()
    watch.check(NOW + 6 * DAY)
    assert len(provider.calls) == 60
    expire_old(watch.database, Config.of(watch.settings), NOW + 40 * DAY)
    watch.check(NOW + 40 * DAY)
    assert len(provider.calls) == 120
    erase_traces(watch.database, watch.settings, frozen(watch)[:1], None)
    assert len(frozen(watch)) == 59


def test_an_alert_goes_out_and_says_so_when_the_judge_cannot_be_asked(watch, provider):
    judged_fall(watch, provider)
    provider.respond = lambda call: Answer("bad key", status=401)
    [alert] = [alert for alert in watch.check() if alert.change]
    assert "a change in the judge is not ruled out" in alert.detail


def test_the_users_own_set_is_masked_and_judged_in_place_of_a_frozen_one(watch, provider, tmp_path):
    file = tmp_path / "set.csv"
    file.write_text("id,input,output\n" + "".join(f"{n},Help ann@example.com {n},A good answer\n" for n in range(30)))
    judged_fall(watch, provider, regression_sets={"task_success": file})
    assert watch.check(NOW - 8 * DAY) == []
    provider.respond = lambda call: reply("fail")
    assert only_change(watch).cause == "judge"
    assert (len(provider.calls), frozen(watch)) == (60, [])
    assert not any("ann@example.com" in call.user for call in provider.calls)


def test_a_set_that_cannot_be_read_is_an_alert_of_its_own(watch, provider, tmp_path):
    judged_fall(watch, provider, regression_sets={"task_success": tmp_path / "missing.csv"})
    trouble, drift = watch.check()
    assert "missing.csv" in trouble.detail and drift.kind == "drift"
