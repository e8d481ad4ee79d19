import random

import pytest
from pytest import approx

from judgecore.times import HOUR
from rubrics.config import Config
from tests.support.verdict_history import DAY, NOW, spread, verdict
from tracejudge.output.drift import print_drift
from tracejudge.queries.rates.drift import gather_drift


def two_weeks(count, rate, **segments):
    return spread(count, 0.9, 14, segments=segments) + spread(count, rate, 7, segments=segments)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [((0.5, 0.89, 0.88), ("shop",)), ((0.7, 0.7, 0.8), ("docs", "shop", "tiny")), ((0.7, 0.7, 1), ("docs", "shop"))],
)
def test_an_overall_fall_names_the_services_that_fell(watch, rates, expected):
    services = zip((500, 500, 40), rates, ("shop", "docs", "tiny"), strict=True)
    watch.store(*(two_weeks(count, rate, service=name, environment="prod") for count, rate, name in services))
    [alert] = watch.check()
    assert alert.change.segment is None
    assert alert.record()["segments"] == {"environment": ("prod",), "service": expected}


def test_a_segments_fall_names_its_service(watch):
    rest = two_weeks(1500, 0.9, service="shop", feature="chat") + two_weeks(1000, 0.9, service="docs", feature="chat")
    watch.store(rest, two_weeks(90, 0.45, service="shop", feature="search"))
    [alert] = watch.check()
    assert alert.change.segment == "feature=search"
    assert alert.segments == {"feature": ("search",), "service": ("shop",)}


def test_a_fall_in_a_small_segment_is_dated_from_that_segment(watch):
    draw, began = random.Random(1).random, NOW - 3 * DAY
    small = [
        verdict(draw() < (0.9 if at < began else 0.05), at, segments={"feature": "small"})
        for at in range(NOW - 14 * DAY, NOW, 2400)
    ]
    # The rest has two slightly poor days just before, which would draw a date from the overall rate two days early.
    rest = {"segments": {"feature": "large"}}
    watch.store(small, spread(1800, 0.9, 14, 9, **rest), spread(400, 0.8, 5, 2, **rest), spread(600, 0.9, 3, 3, **rest))
    [alert] = watch.check()
    earliest, latest = alert.change.began_between
    assert alert.change.segment is None and alert.change.began_at == approx(began, abs=2 * HOUR)
    assert earliest <= began <= latest <= earliest + DAY / 2
    assert "(between Tue 12 Jan" in alert.detail and alert.record()["began_between"]["since"].startswith("2027-01-12")


def test_drift_says_that_an_alert_has_come_and_gone_and_hides_quiet_segments(watch, capsys):
    shop = {"segments": {"service": "shop"}}
    watch.store(spread(1000, 0.92, 14, 10, **shop), spread(200, 0.3, 4, 2, **shop))
    [alert] = watch.check(NOW - 2 * DAY - 1)
    watch.store(spread(200, 0.92, 2, 2, **shop))
    assert [each.ending for each in watch.check(NOW - 1)] == ["recovered"]
    review = gather_drift(watch.database, Config.of(watch.settings), NOW)
    overall, segment = review.records()
    assert (overall["state"], overall["ended_alert"]["id"], segment["segment"]) == ("ok", alert.id, "service=shop")
    print_drift(review)
    printed = capsys.readouterr().out
    assert "alert recovered" in printed and f"Alert {alert.id} has come and gone" in printed
    assert "service=shop" not in printed and "Segments that did not move: 1" in printed
    assert watch.readings(NOW + 13 * DAY)[None].ended_alert is None
