import pytest
from pydantic import TypeAdapter

from judgecore.alert import Notice
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.database import Database
from judgecore.store.queues import outbox
from rubrics.config import Config
from tests.support.verdict_history import NOW, store
from worker.alerts.alerting import accept_alert
from worker.drift.check import check_drift
from worker.drift.week_over_week import compare_weeks


class Watch:
    """A database with a webhook whose queue nobody empties."""

    def __init__(self, url):
        self.url = url
        self.configure()
        self.database = Database.open(self.settings)

    def configure(self, **sections):
        self.settings = Settings(database=self.url, alerts=[{"type": "webhook", "url": "http://127.0.0.1"}], **sections)

    def store(self, *groups):
        return store(self.database, *groups)

    def check(self, now=NOW):
        """Returns the alerts whose start or end is newly queued."""
        check_drift(self.database, Config.of(self.settings), now)
        with self.database.write() as connection:
            queued = outbox.lease(connection, "alerts.webhook", 1e12, 1e13, 100)
        return [TypeAdapter(Notice).validate_json(item.payload).alert for item in queued]

    def accept(self, now=NOW):
        with self.database.write() as connection:
            [alert] = alerts.listed(connection)
            accept_alert(connection, self.settings, alert.id, now)

    def readings(self, at=NOW):
        with self.database.read() as connection:
            return {each.segment: each for each in compare_weeks(connection, self.settings.drift, ["task_success"], at)}


@pytest.fixture
def watch(request, tmp_path):
    """On SQLite, or on both databases for a test that also takes `database_url`."""
    both = "database_url" in request.fixturenames
    watching = Watch(request.getfixturevalue("database_url") if both else f"sqlite:///{tmp_path}/tracejudge.db")
    yield watching
    watching.database.close()
