import pytest
from pydantic import TypeAdapter

from judgecore.alert import Alert, Notice
from judgecore.errors import UserError
from judgecore.settings import Settings, load_settings
from judgecore.store import alerts
from judgecore.store.queues import outbox
from rubrics.config import Config
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.hooks import Hook
from tests.support.verdict_history import DAY, NOW, spread, store, verdict
from tracejudge.commands.runs.doctor_checks import run_checks
from worker.alerts.alerting import raise_alert, repeat_firing, resolve_alert, start_alert
from worker.alerts.sink_test import send_test_alert
from worker.drift.check import check_drift

TEAMS = {"shop": {"service": "shop"}, "bank": {"service": "bank"}}
SHOP, BANK = ({"service": name, "environment": "prod", "feature": f"{name}-chat"} for name in TEAMS)
on_sqlite = pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)


def sinks(kind="webhook", url="http://127.0.0.1", **conditions):
    return Settings(
        alerts=[{"type": kind, "url": url, "name": name, "when": when} for name, when in conditions.items()]
    )


def sent(database):
    """Returns the kind and status of what is newly queued, by sink."""
    with database.write() as connection:
        queued = {queue: outbox.lease(connection, queue, 1e12, 1e13, 100) for queue in outbox.queues(connection)}
    return {
        queue.removeprefix("alerts."): [
            (alert.kind, alert.status)
            for item in items
            for alert in [TypeAdapter(Notice).validate_json(item.payload).alert]
        ]
        for queue, items in queued.items()
        if items
    }


def reached(database, kind, **more):
    check_drift(database, Config.of(sinks(**TEAMS, **more)), NOW)
    return {sink for sink, notices in sent(database).items() if (kind, "firing") in notices}


def two_weeks(count, rate, segments):
    return spread(count, 0.9, 14, segments=segments) + spread(count, rate, 7, segments=segments)


@on_sqlite
def test_an_overall_fall_reaches_the_service_that_fell(database):
    store(database, two_weeks(400, 0.5, SHOP), two_weeks(400, 0.9, BANK))
    more = {"all": {}, "prod": {"service": "s*", "environment": ["prod", "live"], "rubric": "task_success"}}
    others = {
        "tone": {"rubric": "tone"},
        "ops": {"kind": "operational"},
        "dev": {"service": "shop", "environment": "dev"},
    }
    assert reached(database, "drift", **more, **others) == {"shop", "all", "prod"}


@on_sqlite
def test_a_features_fall_reaches_the_service_that_has_it(database):
    store(
        database, two_weeks(900, 0.9, SHOP), two_weeks(600, 0.9, BANK), two_weeks(80, 0.3, SHOP | {"feature": "search"})
    )
    assert reached(database, "drift") == {"shop"}


@on_sqlite
def test_a_variant_reaches_its_service_and_the_features_that_it_serves(database):
    old = [spread(700, 0.9, 14, 14, segments=each | {"version": "1"}) for each in (SHOP, BANK)]
    store(database, *old, spread(200, 0.4, 2, 2, segments=SHOP | {"version": "2"}))
    assert reached(database, "variant", own={"feature": "shop-*"}, other={"feature": "bank-*"}) == {"shop", "own"}


@on_sqlite
def test_a_new_failure_mode_reaches_the_service_that_has_it(database):
    name_modes(database, "Rude")
    name_modes(database, "Loops", at=NOW - DAY)
    usual = [traffic(600, {"Rude": 0.1}, 14, 14, segments=each) for each in (SHOP, BANK)]
    store_sorted(database, *usual, traffic(60, {"Loops": 0.5}, 1, 1, segments=BANK))
    assert reached(database, "failure_mode") == {"bank"}


@on_sqlite
def test_a_jump_in_unscored_verdicts_reaches_the_service_where_they_rose(database):
    always = [verdict(None, NOW - n * DAY / 10, segments=BANK) for n in range(1, 140)]
    lately = [verdict(None, NOW - n * 600, segments=SHOP) for n in range(1, 100)]
    store(database, *(spread(700, 0.9, 14, 14, segments=each) for each in (SHOP, BANK)), always, lately)
    assert reached(database, "unscored") == {"shop"}


@on_sqlite
@pytest.mark.parametrize(("last_of_bank", "expected"), [(0, {"shop", "prod"}), (1, {"shop", "prod", "bank"})])
def test_a_silence_reaches_the_services_that_are_silent(database, last_of_bank, expected):
    store(database, *(spread(100, 0.9, 7.2, 0.2, segments=each) for each in (SHOP, BANK)))
    store(database, [verdict(True, NOW - last_of_bank * DAY - 3000, segments=BANK)])
    more = {"prod": {"service": "shop", "environment": "prod"}, "dev": {"service": "shop", "environment": "dev"}}
    assert reached(database, "no_traffic", **more) == expected


@pytest.mark.parametrize(
    ("more", "expected"),
    [({"ops": {"kind": "operational"}}, {"ops"}), ({"all": {}}, {"all"}), ({"falls": {"kind": "drift"}}, set(TEAMS))],
)
@on_sqlite
def test_a_stall_goes_to_the_teams_only_if_no_sink_is_there_for_it(database, more, expected):
    with database.write() as connection:
        raise_alert(connection, sinks(**TEAMS, **more), "stall", "Judging has stalled", "", NOW)
    assert sent(database).keys() == expected


def test_the_sinks_of_the_start_get_the_repeats_and_the_end_after_the_settings_change(database):
    fall = Alert("fall", "drift", "", "", NOW, segments={"service": ("shop",)})
    with database.write() as connection:
        start_alert(connection, sinks("alertmanager", **TEAMS), fall)
        connection.execute(outbox.outbox.delete())
    changed = sinks("alertmanager", shop={"service": "store"}, bank=TEAMS["bank"])
    repeat_firing(database, changed, NOW + 60)
    with database.write() as connection:
        resolve_alert(connection, changed, "fall", NOW + 90)
    assert sent(database) == {"shop": [("drift", "firing"), ("drift", "resolved")]}


def test_an_alert_of_an_earlier_release_ends_at_every_sink(database):
    with database.write() as connection:
        alerts.start(connection, Alert("fall", "drift", "", "", NOW))
        resolve_alert(connection, sinks(**TEAMS), "fall", NOW + 90)
    assert sent(database).keys() == TEAMS.keys()


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("{servce: shop}", "unknown key 'servce'; the nearest known key is 'service'"),
        ("{service.name: shop}", "the nearest known key is 'service'"),
        ("{kind: drfit}", "no kind of alert 'drfit'; the kinds are drift"),
        ("{service: []}", "1 or more"),
        ("{version: 1.10}", "put it in quotes"),
    ],
)
def test_a_mistake_in_when_is_an_error_at_the_start(tmp_path, when, message):
    file, text = (
        tmp_path / "tracejudge.yaml",
        "sampling: {segments: {team: app.team}}\nalerts: [{type: apprise, url: x, when: %s}]",
    )
    file.write_text(text % "{team: payments, kind: [drift, 'no_*']}")
    assert load_settings(file).alerts[0].when["team"] == ("payments",)
    file.write_text(text % when)
    with pytest.raises(UserError, match=message):
        load_settings(file)


@on_sqlite
def test_doctor_names_an_alert_that_matched_no_sink_and_the_test_alert_reaches_all(database, database_url, tmp_path):
    with Hook() as hook:
        settings = sinks(url=hook.url, **TEAMS)
        assert [result.ok for result in send_test_alert(settings, NOW)] == [True, True] and len(hook.posts) == 4
    lost, found = (Alert(name, "drift", "It fell", "", NOW, segments={"service": (name,)}) for name in ("docs", "shop"))
    with database.write() as connection:
        for alert in lost, found:
            start_alert(connection, settings, alert)
    file = tmp_path / "tracejudge.yaml"
    file.write_text(
        f"database: {database_url}\nalerts: [{{type: webhook, url: '{hook.url}', when: {{service: shop}}}}]"
    )
    finding = next(each for each in run_checks(file) if each.check == "alerts")
    assert finding.detail.startswith(f"Alert {lost.id} matched no sink: It fell (kind: drift; service: docs).")


def test_doctor_names_a_rubric_in_when_that_does_not_exist(tmp_path):
    file = tmp_path / "tracejudge.yaml"
    file.write_text("alerts: [{type: webhook, url: 'http://127.0.0.1:1', when: {rubric: ['task_*', task_sucess]}}]")
    finding = next(each for each in run_checks(file) if each.check == "alerts.webhook")
    assert not finding.ok
    assert "'task_sucess', but the rubrics are task_success" in finding.detail
