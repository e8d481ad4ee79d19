"""The hourly sums that ea2bd6a wrote, which had no review probabilities."""

from pytest import approx
from sqlalchemy import select

from judgecore.breakdown import Breakdown
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import crossed_sums, rollups
from judgecore.tally import Tally, evaluator_version_of, total
from tests.upgrade import test_released_database

released_url = test_released_database.released_url


def test_taking_the_released_verdicts_out_of_the_migrated_sums_leaves_nothing(released_url):
    database = Database.open(Settings(database=released_url))
    with database.write() as connection:
        stored = list(connection.scalars(select(verdicts.verdicts.c.verdict)))
        before = rollups.overall(connection, evaluator_version_of(stored[0]), None, None)
        rollups.change(connection, removed=stored)
        after = rollups.overall(connection, evaluator_version_of(stored[0]), None, None)
    database.close()
    assert before.unaudited_w > 0
    assert after == approx(Tally(), abs=1e-9)


def test_the_released_verdicts_are_in_the_sums_of_their_combinations(released_url):
    database = Database.open(Settings(database=released_url))
    with database.read() as connection:
        evaluator = evaluator_version_of(connection.scalars(select(verdicts.verdicts.c.verdict)).first())
        overall = rollups.overall(connection, evaluator, None, None)
        for by in "stratum,service", "stratum,time_of_day":
            crossed = crossed_sums.totals(connection, evaluator, Breakdown(by, {}), None, None)
            assert total(crossed.values()) == approx(overall)
        assert crossed_sums.uncombined(connection, evaluator, None, None) == 0
    database.close()
