import time
from types import SimpleNamespace

import pytest

from exporters.delivery.orphaned_queues import KEPT_DAYS, reconcile_queues
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.queues import outbox
from judgecore.times import DAY, HOUR
from tracejudge.service import stall_alerts


@pytest.fixture
def serve(database, monkeypatch):
    """Leaves an item for a removed sink. The result makes the checks of `serve` at given times after the removal."""
    clock, removed_at = SimpleNamespace(now=0), time.time()
    monkeypatch.setattr(stall_alerts, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now))
    watcher = stall_alerts.StallAlerts(database, Settings(), {})
    with database.write() as connection:
        outbox.add(connection, ["export.old"], [outbox.OutboxItem(b"a")], removed_at)

    def check_at(*moments):
        for seconds in moments:
            clock.now = removed_at + seconds
            reconcile_queues(database, Settings(), clock.now)
            watcher.check()
        with database.read() as connection:
            return [alert for alert in alerts.listed(connection) if "old" in alert.key], outbox.queues(connection)

    return check_at


def test_a_removed_sinks_items_raise_one_alert_within_the_hour_and_are_deleted_later(serve):
    assert serve(0, 600, 700) == ([], {"export.old"})
    [alert], _ = serve(HOUR - 60, HOUR)
    assert alert.title == "The items of export.old will be deleted"
    assert "`name: old`" in repr(alert)
    assert serve(KEPT_DAYS * DAY - 60) == ([alert], {"export.old"})
    assert serve(KEPT_DAYS * DAY + 60)[1] == set()


def test_nothing_is_deleted_until_a_day_after_the_alert_when_the_service_was_stopped(serve):
    opened, queues = serve(0, 9 * DAY, 9 * DAY + 60, 10 * DAY)
    assert (len(opened), queues) == (1, {"export.old"})
    assert serve(10 * DAY + 120)[1] == set()
