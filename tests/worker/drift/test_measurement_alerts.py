import pytest

from judgecore.errors import UserError
from judgecore.verdict import Escalation
from tests.support.verdict_history import DAY, NOW, judgment, spread, store_samples, verdict

HOUR = 3600


def news(alerts):
    return [(alert.kind, alert.status) for alert in alerts]


def busy(days_ago, days, **segments):
    return spread(round(days * 40), 0.9, days_ago, days, probability=0.05, segments=segments)


def test_no_traffic_where_there_was_traffic_is_one_alert(watch, database_url):
    watch.store(busy(8, 8, service="shop"), busy(8, 8, service="mail"))
    assert watch.check(NOW + 2 * HOUR) == []
    assert news(watch.check(NOW + 3 * HOUR) + watch.check(NOW + 9 * HOUR)) == [("no_traffic", "firing")]
    watch.store([verdict(True, NOW + 9 * HOUR, segments={"service": service}) for service in ("shop", "mail")])
    assert news(watch.check(NOW + 9 * HOUR + 60)) == [("no_traffic", "resolved")]


def test_one_silent_service_is_named_and_can_be_accepted(watch):
    watch.store(busy(8, 9, service="shop"), busy(8, 7, service="mail"))
    [alert] = watch.check()
    assert alert.title == "No traces from mail for 3 hours"
    watch.accept()
    assert news(watch.check(NOW + HOUR) + watch.check(NOW + 5 * HOUR)) == [("no_traffic", "resolved")]


def test_hours_that_are_always_quiet_raise_nothing(watch):
    watch.store(*(busy(day - 0.3, 0.4) for day in range(1, 16)))
    assert watch.check() == []


def test_history_that_is_still_arriving_is_no_silence(watch):
    store_samples(watch.database, watch.store(busy(14, 7)))
    assert watch.check(NOW + 60) == []
    assert news(watch.check(NOW + HOUR - 1)) == [("no_traffic", "firing")]


def test_a_jump_in_unscored_verdicts_is_an_alert_even_under_a_new_rubric_version(watch, database_url):
    watch.store(spread(700, 0.9, 8), spread(60, 0.9, 1, 1, rubric_version="v2"))
    assert watch.check() == []
    watch.store([verdict(None, rubric_version="v2") for _ in range(40)])
    [alert] = watch.check()
    assert "unscored verdicts jumped from 0.0% to 4" in alert.title
    watch.store(spread(200, 0.9, 0, 2, rubric_version="v2"))
    assert news(watch.check(NOW + 2 * DAY - 1) + watch.check(NOW + 2 * DAY)) == [("unscored", "resolved")]


def audits(count, wrong_every, at=NOW - 60):
    strong = [judgment(number % wrong_every > 0, "strong") for number in range(count)]
    return [verdict(True, at, escalation=Escalation.AUDIT, strong=each, review_probability=0.1) for each in strong]


def test_a_confidently_wrong_cheap_tier_is_caught_by_the_audit_with_no_labels(watch, database_url):
    watch.store(audits(100, wrong_every=10, at=NOW - 3 * DAY))
    assert watch.check() == []
    watch.store(audits(40, wrong_every=2))
    [alert] = watch.check()
    assert alert.title == "task_success: the cheap judge is not good enough"
    assert alert.detail.startswith("The strong judge overturns 50% (") and "too lenient" in alert.detail
    with pytest.raises(UserError, match="cannot be accepted"):
        watch.accept()
    watch.store(audits(100, wrong_every=20, at=NOW + 2 * DAY))
    assert news(watch.check(NOW + 2 * DAY)) == [("audit", "resolved")]
