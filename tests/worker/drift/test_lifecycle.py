from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pytest import approx

from judgecore.fragment import Fragment
from judgecore.store.ingest import buffer
from judgecore.store.queues import jobs
from judgecore.verdict import Escalation
from tests.support.verdict_history import DAY, NOW, spread, store_samples


def fall(watch, **fields):
    watch.store(spread(500, 0.9, 14, **fields), spread(500, 0.6, 7, **fields))
    [alert] = watch.check()
    return alert


def next_days(watch, days, rate, start=0, a_day=100, **fields):
    """Goes on for some days, with a check after each, and returns the news."""
    news = []
    for day in range(start, start + days):
        watch.store(spread(a_day, rate, -day, 1, **fields))
        news += watch.check(NOW + (day + 1) * DAY - 1)
    return news


def test_a_back_dated_fall_is_announced_once_after_a_check_of_an_empty_database(watch, database_url):
    assert watch.check() == []
    assert watch.readings()[None].state == "insufficient_data"
    alert = fall(watch, segments={"service": "shop"})
    assert alert.title == "task_success fell from 89.8% to 60.0%"
    assert (alert.change.began_at, alert.change.cause) == (approx(NOW - 7 * DAY, abs=DAY / 4), "quality")
    assert watch.check() == watch.check(NOW + 3600) == []
    reading = watch.readings()[None]
    assert (reading.state, reading.cause, reading.alert) == ("drift", "quality", alert.id)
    assert (reading.previous, reading.current) == approx((0.9, 0.6))
    assert watch.readings(NOW - 7 * DAY - 8 * 3600)[None].state == "insufficient_data"


def test_an_alert_waits_for_a_backlog_of_reviews_but_not_through_an_outage(watch, database_url):
    before, after = spread(500, 0.9, 14), spread(500, 0.6, 7)
    watch.store(before, after)
    with watch.database.write() as connection:
        by_id = {each.trace_id: each for each in after[:50]}
        jobs.add(connection, by_id, ["task_success"], NOW)
        escalated = [job._replace(escalated=by_id[job.trace_id]) for job in jobs.of_traces(connection, by_id)]
        jobs.save(connection, escalated, "escalated")
    assert watch.check(NOW + 1) == []
    assert len(watch.check(NOW + 301)) == 1


def test_two_schedulers_announce_it_once(watch, database_url):
    watch.store(spread(500, 0.9, 14), spread(500, 0.6, 7))
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(len, pool.map(watch.check, [NOW, NOW + 1, NOW + 2, NOW + 3]))) == 1


def test_steady_traffic_is_ok_and_says_what_it_could_see(watch):
    watch.store(spread(1400, 0.85, 14, 14), spread(30, 0.5, 14, 14, segments={"feature": "rare"}))
    assert watch.check() == []
    found = watch.readings()
    assert (found[None].state, found["feature=rare"].state) == ("ok", "insufficient_data")
    assert 0.05 < found[None].detectable < 0.12


def test_no_alert_comes_from_a_half_judged_backlog(watch, database_url):
    second_week = spread(1000, 0.6, 7)
    failures_first = sorted(second_week, key=lambda each: each.first.passed)
    watch.store(spread(500, 0.6, 14), failures_first[:500])
    store_samples(watch.database, failures_first[500:])
    with watch.database.write() as connection:
        jobs.add(connection, [each.trace_id for each in failures_first[500:]], ["task_success"], NOW)
    assert watch.readings()[None].current == approx(0.2)
    assert watch.check() == []


def test_the_check_waits_while_much_of_the_history_is_undecided(watch):
    watch.store(spread(500, 0.9, 14), spread(500, 0.6, 7))
    waiting = [Fragment(f"{number:032x}", "traces", b"", b"", 0) for number in range(300)]
    with watch.database.write() as connection:
        buffer.add(connection, waiting, NOW, NOW)
    assert watch.check() == []
    with watch.database.write() as connection:
        buffer.remove(connection, [each.trace_id for each in waiting])
    assert len(watch.check()) == 1


def test_verdicts_that_await_the_strong_tier_count_as_their_first_judgment(watch):
    outage = [
        replace(each, escalation=None if each.first.passed else Escalation.LOW_CONFIDENCE)
        for each in spread(700, 0.7, 7)
    ]
    watch.store(spread(700, 0.7, 14), outage)
    assert watch.check() == []
    assert watch.readings()[None].current == approx(0.7)


def test_a_regression_does_not_resolve_by_becoming_the_baseline(watch):
    alert = fall(watch)
    assert next_days(watch, 16, 0.6) == []
    assert watch.readings(NOW + 16 * DAY)[None].state == "drift"
    [ended] = next_days(watch, 2, 0.9, start=16)
    assert (ended.id, ended.ending) == (alert.id, "recovered")
    assert next_days(watch, 9, 0.9, start=18) == [], "the recovery is no rise"
    assert watch.readings(NOW + 27 * DAY)[None].state == "ok"


def test_an_accepted_level_is_the_new_normal(watch):
    fall(watch)
    watch.accept()
    assert [alert.ending for alert in watch.check()] == ["accepted"]
    assert next_days(watch, 8, 0.6) == []
    [again] = next_days(watch, 2, 0.2, start=8)
    assert again.change.previous == approx(0.6, abs=0.02)


def test_a_collapse_is_announced_while_a_smaller_fall_is_open(watch):
    fall(watch)
    [worse] = next_days(watch, 2, 0.6) + next_days(watch, 3, 0.1, start=2)
    assert (worse.change.previous, worse.change.current) == approx((0.6, 0.1), abs=0.02)


def test_editing_the_rubric_neither_resolves_nor_raises_an_alert(watch):
    fall(watch)
    assert next_days(watch, 9, 0.95, rubric_version="v2") == []
    assert watch.readings(NOW + 9 * DAY)[None].state == "drift"


def test_an_edited_rubric_that_has_judged_the_past_can_see_the_recovery(watch):
    alert = fall(watch)
    edited = {"rubric_version": "v2", "judged_at": NOW + 1}
    watch.store(spread(500, 0.7, 14, **edited), spread(500, 0.4, 7, **edited))
    assert watch.check() == []
    assert [each.id for each in next_days(watch, 3, 0.7, **edited) if each.ending] == [alert.id]


def test_a_new_judge_or_sampling_rate_is_no_change(watch):
    watch.store(spread(700, 0.9, 21), spread(700, 0.6, 14, judge_version="j2"))
    failed = {"failed_tools": ("search",), "judge_version": "j2"}
    watch.store(spread(700, 0.2, 14, 14, **failed), spread(140, 0.6, 7, probability=0.2, judge_version="j2"))
    assert watch.check() == []


def test_traffic_that_is_no_longer_sampled_is_no_change(watch):
    watch.store(spread(700, 0.9, 14), spread(700, 0.4, 14, 14, failed_tools=("search",)))
    watch.check(NOW - 7 * DAY - 1)
    watch.configure(sampling={"successes": 0})
    assert watch.check(NOW - 7 * DAY) == watch.check() == []


def test_a_rise_is_reported_and_becomes_normal_after_a_week(watch):
    watch.store(spread(500, 0.6, 14), spread(500, 0.9, 7))
    [rise] = watch.check()
    assert "rose from" in rise.title
    assert [alert.ending for alert in next_days(watch, 9, 0.9)] == ["accepted"]


def test_a_slow_slide_is_seen_against_earlier_weeks(watch):
    watch.store(*(spread(1000, 0.9 - 0.015 * week, 63 - 7 * week) for week in range(9)))
    [alert] = watch.check()
    assert alert.change.test == "slide"


def test_a_fall_in_a_small_segment_is_its_own_alert_and_leaves_the_rest_watched(watch):
    small, large = {"segments": {"feature": "refunds"}}, {"segments": {"feature": "search"}}
    watch.store(spread(140, 0.9, 14, **small), spread(140, 0.4, 7, **small))
    watch.store(spread(1400, 0.8, 14, 14, probability=0.2, **large))
    [alert] = watch.check()
    assert alert.change.segment == "feature=refunds"
    watch.store(spread(20, 0.4, 0, 1, **small))
    [overall] = next_days(watch, 1, 0.4, probability=0.2, **large)
    assert overall.change.segment is None
