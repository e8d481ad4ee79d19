from dataclasses import replace

import pytest
from pytest import approx
from sqlalchemy import func, select

from judgecore.fingerprint import request_fingerprint
from judgecore.store import erasure
from judgecore.store.verdicts.sums import bursts, rollups
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.tally import EvaluatorVersion
from judgestats.bursts import Outcomes, Source, TrafficShare, find_bursts
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_traces, trace_id
from tests.support.verdict_history import DAY, NOW, judgment, spread, store_samples
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.rates.bursts import bursts_in
from worker.reporting.window import RateWindow

SHOP = {"service": "shop"}
# NOW is at 08:00 UTC, so this many days ago is just after midnight.
TODAY = 0.3


def of_many_users(group, **fields):
    return [
        replace(each, **{"user_id": each.trace_id, "request_fingerprint": each.trace_id} | fields) for each in group
    ]


def usual(**fields):
    return of_many_users(spread(900, 0.9, 9, 9, segments=SHOP), **fields)


def failing(**fields):
    return of_many_users(spread(60, 0, TODAY, TODAY, segments=SHOP), **fields)


def listed(watch):
    with watch.database.read() as connection:
        return bursts_in(connection, RateWindow.last(7 * DAY, NOW))


@pytest.mark.parametrize(
    ("everyone", "script"),
    [
        ({}, {"user_id": "script"}),
        ({}, {"user_id": "script", "conversation_id": "one"}),
        ({}, {"user_id": None, "request_fingerprint": "same"}),
        ({"user_id": None}, {"user_id": None, "request_fingerprint": "same"}),
        ({"user_id": "app"}, {"user_id": "app", "request_fingerprint": "same"}),
    ],
)
def test_a_script_is_shown_as_a_burst_and_is_not_drift(watch, everyone, script):
    watch.store(usual(**everyone), failing(**script))
    assert watch.check() == []
    [burst] = listed(watch)
    assert (burst.user_id, burst.traces, burst.failure_rate) == (script["user_id"], 60, 1)
    assert burst.share == approx(60 / 93, abs=0.01)
    reading = watch.readings()[None]
    assert reading.current == approx(630 / 760, abs=0.005), "the pass rate is still that of all the traffic"
    assert reading.first_tier["current"] == approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    ("everyone", "hit"),
    [
        ({}, {"request_fingerprint": "suggested prompt"}),
        ({"user_id": "app"}, {"user_id": "app"}),
        ({"user_id": None, "request_fingerprint": "template"}, {"user_id": None, "request_fingerprint": "template"}),
    ],
)
def test_an_outage_still_alerts(watch, everyone, hit):
    watch.store(usual(**everyone), failing(**hit))
    [alert] = watch.check()
    assert alert.change.size < 0
    assert listed(watch) == []


def test_an_outage_in_a_service_with_a_constant_user_id_still_alerts(watch):
    batch = {"segments": {"service": "batch"}, "user_id": "system"}
    watch.store(usual(), spread(270, 0.9, 9, 9, **batch), spread(60, 0, TODAY, TODAY, **batch))
    assert len(watch.check()) == 1


def test_an_outage_among_a_dozen_busy_users_still_alerts(watch):
    hit = [replace(each, user_id=f"user {number % 12}") for number, each in enumerate(failing())]
    watch.store(usual(), hit)
    assert len(watch.check()) == 1


def test_a_burst_does_not_hide_an_outage(watch):
    watch.store(usual(), failing(), failing(user_id="script"))
    assert len(watch.check()) == 1
    assert [burst.user_id for burst in listed(watch)] == ["script"]


def test_a_burst_is_kept_up_to_date_and_erasing_it_raises_no_alert(watch, database_url):
    script = failing(user_id="script", request_fingerprint="same", conversation_id="one")
    watch.store(usual(), script[:30])
    assert watch.check() == []
    watch.store(script[30:])
    store_samples(watch.database, script)
    assert watch.check() == []
    [burst] = listed(watch)
    assert (burst.verdicts, burst.first_at, burst.last_at) == (60, script[0].traced_at, script[-1].traced_at)
    assert burst.request.startswith("Request ") and set(burst.examples) < {each.trace_id for each in script}
    assert "User 'script' sent about 60 traces with one and the same request" in burst.summary

    in_bursts = select(func.count()).where(bursts.in_burst(verdicts.c.trace_id, verdicts.c.rubric))
    with watch.database.write() as connection:
        assert connection.scalar(in_bursts.select_from(verdicts)) == 60
        arguments = [EvaluatorVersion("task_success", "v1", "j1")], [""], NOW - DAY, NOW, DAY, ["verdicts", "pair_ww"]
        assert rollups.steps(connection, *arguments)[0][4] > 0
        assert bursts.steps_without_bursts(connection, *arguments)[0][3:] == (100, 0)
        erasure.erase(connection, [each.trace_id for each in script])
        assert connection.scalar(select(func.count()).select_from(bursts.burst_verdicts)) == 0
    assert listed(watch) == []
    watch.store(spread(4, 1, 0, 0.04, segments=SHOP))
    assert watch.check(NOW + 3600) == []


def test_a_script_that_gets_no_scores_raises_no_alert(watch):
    watch.store(usual(), [replace(each, first=judgment(None)) for each in failing(user_id="script")])
    assert watch.check() == []


def test_requests_that_differ_only_in_ids_share_a_fingerprint():
    same = [
        "Refund order 12345 for [email:0a1b2c3d]",
        "refund  order A-77 for [email:ffffffff]",
        "Refund order 3f2b8c1e-9d4a-4e6b-8a7c-abcdefabcdef for [email:12345678]\n",
    ]
    assert len({*map(request_fingerprint, same)}) == 1
    different = [same[0], "Cancel order 12345", "请退款订单12", "请取消订单12", "a" * 1_000_000]
    assert len({*map(request_fingerprint, different)}) == 5
    assert request_fingerprint(" ") is None


def test_a_judged_trace_has_the_fingerprint_of_its_masked_request(database):
    requests = {"a": "Mail order 17 to ann@example.com", "b": "Mail order 90 to bob@example.org", "c": "Cancel it"}
    with SimulatedProvider(lambda _: reply("fail", 0.95)) as provider:
        pipeline = Pipeline(database, judges=judges(provider), rubrics=["task_success"], sampling={"successes": 1})
        pipeline.decide(*(agent_traces([key], request=request) for key, request in requests.items()))
        pipeline.judge([*map(trace_id, requests)])
    with database.read() as connection:
        stored = dict(connection.execute(select(*verdicts.c["trace_id", "request_fingerprint"])).all())
    first, second, third = (stored[trace_id(key)] for key in requests)
    assert first == second != third


@pytest.mark.parametrize(("days_before", "is_burst"), [(6, True), (7, False)])
def test_a_request_without_a_user_id_is_ordinary_only_if_it_comes_every_day(days_before, is_burst):
    source, earlier = Source(None, "same"), [0.05] * days_before + [0] * (7 - days_before)
    found = find_bursts(Outcomes(1000, 150), {source: Outcomes(50, 50)}, lambda _: TrafficShare(0.05, earlier))
    assert found == [source] * is_burst
