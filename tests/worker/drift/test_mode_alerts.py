from dataclasses import replace

import pytest
from sqlalchemy import delete

from benchmarks import mode_alerts
from exporters.alerts.message import compose
from judgecore.alert import Notice
from judgecore.store.failures import modes
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.verdict_history import DAY, NOW
from worker.alerts.themes import differing_modes

USUAL = {"rude": 0.1, "odd": 0.02}
SHOP = {"segments": {"service": "shop"}}


def mode_alerts_at(watch, now=NOW):
    return [alert for alert in watch.check(now) if alert.kind == "failure_mode"]


def set_state(watch, mode_id, state, at=NOW):
    with watch.database.write() as connection:
        modes.set_state(connection, mode_id, state, at)


def new_mode(watch, name="loops", before=USUAL, **fields):
    name_modes(watch.database, "rude")
    [mode_id] = name_modes(watch.database, name, at=NOW - 600)
    store_sorted(watch.database, traffic(700, before, 8, **SHOP), traffic(100, USUAL, 1, days=1, **SHOP))
    store_sorted(watch.database, traffic(30, {name: 1}, 0.3, days=0.2, **SHOP | fields))
    return mode_id


def test_a_new_mode_alerts_once_with_its_segments_and_ends_when_its_failures_do(watch, database_url):
    new_mode(watch, segments={"service": "help"})
    [alert] = mode_alerts_at(watch)
    assert alert.title == "New failure mode in task_success: loops"
    assert alert.segments == {"service": ("help",)}
    assert [(theme.phrase, theme.previous) for theme in alert.record()["themes"]] == [("loops", 0)]
    assert [example.theme for example in alert.examples] == ["loops"] * 3
    assert mode_alerts_at(watch, NOW + 3600) == []
    store_sorted(watch.database, traffic(200, {"rude": 0.4}, -0.1, days=1, **SHOP))
    [ended] = mode_alerts_at(watch, NOW + 1.1 * DAY)
    assert (ended.id, ended.ending) == (alert.id, "recovered")


def test_an_alert_is_accepted_once_its_mode_has_lasted_a_week(watch):
    new_mode(watch)
    assert len(mode_alerts_at(watch)) == 1
    store_sorted(watch.database, traffic(800, USUAL | {"loops": 0.2}, 0, days=7.1, **SHOP))
    assert mode_alerts_at(watch, NOW + 6 * DAY) == []
    assert [alert.ending for alert in mode_alerts_at(watch, NOW + 7.1 * DAY)] == ["accepted"]


@pytest.mark.parametrize(("state", "ending"), [("ignored", "accepted"), ("resolved", "recovered"), (None, "accepted")])
def test_ignoring_resolving_or_erasing_a_mode_ends_its_alert(watch, state, ending):
    mode_id = new_mode(watch)
    assert len(mode_alerts_at(watch)) == 1
    if state:
        set_state(watch, mode_id, state, NOW + 1)
    else:
        with watch.database.write() as connection:
            connection.execute(delete(modes.modes).filter_by(id=mode_id))
    assert [alert.ending for alert in mode_alerts_at(watch, NOW + 2)] == [ending]


def test_an_ignored_mode_does_not_alert(watch):
    set_state(watch, new_mode(watch), "ignored")
    assert mode_alerts_at(watch) == []


@pytest.mark.parametrize("before", [USUAL | {"odd": 0.25}, USUAL | {"rude": 0.35}, USUAL | {"loops": 0.23}])
def test_a_mode_that_is_only_newly_named_does_not_alert(watch, before):
    new_mode(watch, before=before)
    assert mode_alerts_at(watch) == []


def test_a_mode_of_the_first_catalogue_does_not_alert(watch):
    name_modes(watch.database, "rude", "loops", at=NOW - 600)
    store_sorted(watch.database, traffic(700, USUAL, 8), traffic(100, USUAL | {"loops": 0.3}, 1, days=1))
    assert mode_alerts_at(watch) == []


def test_one_callers_burst_is_not_a_new_mode(watch):
    name_modes(watch.database, "rude")
    name_modes(watch.database, "loops", at=NOW - 600)
    usual = [replace(each, user_id=f"u{n}") for n, each in enumerate(traffic(1600, USUAL, 8, days=8))]
    store_sorted(watch.database, usual, traffic(40, {"loops": 1}, 1, days=0.1, user_id="bot"))
    assert mode_alerts_at(watch) == []


@pytest.mark.parametrize(("share_since", "alerts"), [(0.003, 0), (0.1, 1)])
def test_a_resolved_mode_that_returns_is_reopened_and_alerts(watch, share_since, alerts):
    _, loops = name_modes(watch.database, "rude", "loops")
    store_sorted(watch.database, traffic(300, USUAL | {"loops": 0.2}, 5, days=3))
    store_sorted(watch.database, traffic(300, USUAL | {"loops": share_since}, 2, days=2))
    set_state(watch, loops, "resolved", NOW - 2 * DAY)
    titles = [alert.title for alert in mode_alerts_at(watch)]
    assert titles == ["A resolved failure mode has returned in task_success: loops"] * alerts
    with watch.database.read() as connection:
        assert modes.get(connection, loops).state == ("open" if alerts else "resolved")
    assert mode_alerts_at(watch, NOW + 60) == []


def test_a_modes_name_forms_no_link_or_mention_in_a_chat_message(watch):
    new_mode(watch, "<!channel> [x](https://evil.example)")
    text = compose(Notice(*mode_alerts_at(watch), None))
    assert "channel" in text.title and "Failure mode" in text.body
    assert not any(mark in text.title + text.body for mark in ("<!", "[x]", "https://", "evil.example"))


def test_the_modes_that_differ_between_two_variants_are_found(database):
    name_modes(database, "rude", "loops")
    old, new = ({"service": "shop", "version": version} for version in "12")
    store_sorted(
        database,
        traffic(300, {"rude": 0.1}, 1, days=1, segments=old),
        traffic(100, {"rude": 0.1, "loops": 0.3}, 1, days=1, segments=new),
        traffic(100, {"rude": 0.9}, 1, days=1, segments=new | {"service": "help"}),
    )
    with database.read() as connection:
        themes, examples = differing_modes(connection, "task_success", NOW - DAY, NOW, old, new)
    assert [(theme.phrase, theme.previous, theme.current) for theme in themes] == [("loops", 0, 0.75)]
    assert {(example.period, example.theme) for example in examples} == {("current", "loops"), ("previous", None)}


def test_simulated_traffic_raises_few_false_alerts_and_a_real_mode_is_found_within_a_day():
    assert mode_alerts.false_alerts_per_year(1000, years=1) <= 1
    assert len([hours for hours in mode_alerts.hours_to_alert(1000, mode_alerts.YOUNG, 0.3, 5) if hours <= 24]) == 5
