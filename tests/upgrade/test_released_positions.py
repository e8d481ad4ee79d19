"""What ea2bd6a stored is listed in the order of judging, before anything stored since."""

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from tests.judgecore.store.test_order_of_judging import Warehouse
from tests.support.verdict_history import store, verdict
from tests.upgrade.test_released_database import released_url  # noqa: F401


def test_released_verdicts_are_loaded_first(released_url):  # noqa: F811
    database = Database.open(Settings(database=released_url))
    with database.read() as connection:
        released = sorted(verdicts.find(connection, verdicts.Filter()), key=lambda each: each.judged_at)
    warehouse = Warehouse(database)
    assert len(released) > 1
    assert [each.id for each in warehouse.load()] == [each.id for each in released]
    new = store(database, [verdict(True)])
    assert warehouse.load() == new
    database.close()
