from pytest import approx

from judgecore.times import HOUR
from tests.support.variants import hourly_verdicts
from tests.support.verdict_history import NOW


def bad_canary(watch, **more):
    old = dict.fromkeys(more, "old")
    watch.store(
        hourly_verdicts(-12, 0, 40, 0.91, 0.1, version="1", **old),
        hourly_verdicts(-8, 0, 20, 0.58, version="2", **more),
    )
    [alert] = watch.check()
    return alert


def test_a_worse_version_is_alerted_once_and_ends_when_it_is_gone(watch, database_url):
    watch.store(hourly_verdicts(-12, 0, 10, 0.2, version="1", environment="staging", model="old"))
    alert = bad_canary(watch, model="new")
    assert alert.kind == "variant"
    assert alert.segments == {"service": ("shop",), "environment": ("production",), "version": ("2",)}
    assert (alert.variant.baseline, alert.variant.rate) == ("1", approx(0.58, abs=0.01))
    assert "version 2 passes 57% in shop, production, against 91% for 1" in alert.title
    assert watch.check(NOW + 600) == []
    watch.store(hourly_verdicts(0, 2, 40, 0.91, 0.1, version="1", model="old"))
    assert watch.check(NOW + 2 * HOUR) == []
    watch.store(hourly_verdicts(2, 6, 40, 0.91, 0.1, version="1", model="old"))
    assert [(each.id, each.ending) for each in watch.check(NOW + 6 * HOUR)] == [(alert.id, "recovered")]
    assert watch.check(NOW + 7 * HOUR) == []


def test_a_variant_that_is_fixed_in_place_recovers_and_is_not_alerted_again(watch):
    bad_canary(watch)
    watch.store(hourly_verdicts(0, 10, 40, 0.91, 0.1, version="1"), hourly_verdicts(0, 10, 20, 0.9, version="2"))
    assert [each.ending for each in watch.check(NOW + 10 * HOUR - 1)] == ["recovered"]
    assert watch.check(NOW + 10 * HOUR + 600) == []


def test_a_bad_variant_that_takes_all_the_traffic_stays_open_until_it_is_accepted(watch):
    bad_canary(watch)
    watch.store(hourly_verdicts(0, 10, 20, 0.58, version="2"))
    assert watch.check(NOW + 10 * HOUR) == []
    watch.accept(NOW + 10 * HOUR)
    watch.store(hourly_verdicts(11, 20, 20, 0.58, version="2"), hourly_verdicts(11, 20, 40, 0.91, version="1"))
    assert [each.ending for each in watch.check(NOW + 20 * HOUR)] == ["accepted"]


def test_a_better_new_version_raises_no_alert_about_the_old_one(watch):
    watch.store(hourly_verdicts(-12, 0, 20, 0.58, version="1"), hourly_verdicts(-8, 0, 40, 0.91, version="2"))
    assert watch.check() == []


def test_drift_does_not_alert_on_the_same_fall_but_does_on_another(watch):
    watch.store(
        hourly_verdicts(-15 * 24, 0, 8, 0.91, version="1"), hourly_verdicts(-15 * 24, 0, 4, 0.9, service="search")
    )
    watch.store(hourly_verdicts(-24, 0, 12, 0.3, version="2"))
    assert [each.kind for each in watch.check()] == ["variant"]
    watch.store(hourly_verdicts(-24, 0, 12, 0.3, service="search"))
    assert [each.kind for each in watch.check(NOW + 1)] == ["drift"]
