import time

import pytest

from exporters.alerts import alert_sink
from exporters.delivery.loop import deliver_once
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.queues import outbox
from rubrics.config import Config
from tests.support.hooks import Alertmanager, Hook
from tests.support.programs import wait_for
from tests.support.verdict_history import DAY, NOW, spread, store
from worker.alerts.alerting import raise_alert, repeat_firing, resolve_alert
from worker.alerts.sink_test import send_test_alert
from worker.drift.check import check_drift


def deliver(database, settings):
    for sink in settings.alerts:
        while deliver_once(database, outbox.queue_name("alerts", sink.name), alert_sink(sink)):
            pass


def test_an_operational_alert_goes_out_once_at_each_end_and_can_come_again(database):
    with Hook() as hook:
        settings = Settings(alerts=[{"type": "webhook", "url": hook.url}])
        for start in (100, 200):
            with database.write() as connection:
                resolve_alert(connection, settings, "paused", start - 1)
                raise_alert(connection, settings, "paused", "The judge is paused", "Bad key.", start)
                raise_alert(connection, settings, "paused", "The judge is paused", "Bad key.", start + 1)
        deliver(database, settings)
    assert [post.json["status"] for post in hook.posts] == ["firing", "resolved", "firing"]
    assert hook.posts[0].json["id"] == hook.posts[1].json["id"] != hook.posts[2].json["id"]
    with database.write() as connection:
        alerts.expire(connection, 1e9)
        assert [alert.status for alert in alerts.listed(connection, 0)] == ["firing"]


def test_only_alertmanager_is_told_again_and_nothing_piles_up_while_it_is_away(database):
    settings = Settings(alerts=[{"type": kind, "url": "http://127.0.0.1"} for kind in ("webhook", "alertmanager")])
    with database.write() as connection:
        raise_alert(connection, Settings(), "paused", "The judge is paused", "", 100)
    for now in (160, 220, 280):
        repeat_firing(database, settings, now)
    with database.read() as connection:
        assert {queue: waiting.items for queue, waiting in outbox.backlog(connection).items()} == {
            "alerts.alertmanager": 1
        }
    repeat_firing(database, settings, 160 + 3600)
    with database.read() as connection:
        assert outbox.backlog(connection)["alerts.alertmanager"].items == 2


@pytest.mark.backends
@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_a_drift_alert_fires_stays_firing_and_resolves_in_a_real_alertmanager(database, tmp_path):
    ago = (NOW - time.time()) / DAY
    with Hook() as pager, Alertmanager(tmp_path, pager.url) as manager:
        settings = Settings(alerts=[{"type": "alertmanager", "url": manager.url, "labels": {"team": "agents"}}])
        assert "answers" in alert_sink(settings.alerts[0]).check()
        store(database, spread(500, 0.9, ago + 17), spread(500, 0.6, ago + 10))
        check_drift(database, Config.of(settings), time.time() - 3 * DAY)
        deliver(database, settings)
        [fired] = wait_for(lambda: pager.posts, "the page")[0].json["alerts"]
        assert fired["labels"].items() >= {"alertname": "TracejudgeDrift", "cause": "quality", "team": "agents"}.items()
        assert fired["annotations"]["summary"].startswith("task_success fell from")

        time.sleep(4)
        assert [alert["fingerprint"] for alert in manager.firing()] == [fired["fingerprint"]]
        manager.stop()
        manager.start()
        assert wait_for(lambda: manager.firing() == [], "Alertmanager to come back empty")
        repeat_firing(database, settings, time.time())
        deliver(database, settings)
        assert [alert["fingerprint"] for alert in manager.firing()] == [fired["fingerprint"]]

        store(database, spread(600, 0.9, ago + 3, 3))
        check_drift(database, Config.of(settings), time.time())
        deliver(database, settings)
        assert manager.firing() == []
        wait_for(lambda: pager.posts[-1].json["status"] == "resolved", "the all-clear")
        assert [trial.ok for trial in send_test_alert(settings, time.time())] == [True]
        assert [alert["labels"]["alertname"] for alert in manager.firing()] == ["TracejudgeTest"]
