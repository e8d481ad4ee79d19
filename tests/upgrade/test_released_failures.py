"""The failures that ea2bd6a stored wait to be sorted, just as if they had been stored today."""

from contextlib import closing

from sqlalchemy import delete, select

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.failures import failures
from judgecore.store.verdicts.verdicts import verdicts
from tests.upgrade import test_released_database

released_url = test_released_database.released_url


def test_the_upgrade_gives_each_failing_verdict_its_row(released_url):
    with closing(Database.open(Settings(database=released_url))) as database, database.write() as connection:
        upgraded = connection.execute(delete(failures.failures).returning(failures.failures)).all()
        failures.add(connection, connection.scalars(select(verdicts.c.verdict)).all())
        assert upgraded
        assert sorted(upgraded) == sorted(connection.execute(select(failures.failures)))
