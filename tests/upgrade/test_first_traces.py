from contextlib import closing

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import first_traces
from tests.upgrade.test_released_database import released_url  # noqa: F401


def test_an_upgraded_database_is_not_new(released_url):  # noqa: F811
    with closing(Database.open(Settings(database=released_url))) as database, database.read() as connection:
        assert first_traces.get(connection) == (0, ())
