"""The shortcuts that keep a list quick on a large database leave it complete and in order."""

import pytest
from sqlalchemy import select

from judgecore.settings import Settings
from judgecore.store.sql import unindexed
from judgecore.store.verdicts import paging, verdicts
from tests.support.verdict_history import NOW, store, verdict
from tracejudge.queries.parameters import VerdictQuery

RARE = {
    "label": ({"label": "fail"}, {"passed": False}),
    "status": ({"status": "unscored"}, {"passed": None}),
    "rubric": ({"rubric": "safety"}, {"rubric": "safety"}),
    "stratum": ({"stratum": "failed_tools"}, {"failed_tools": ("search",)}),
    "segment": ({"segment": ["version=a=b"]}, {"segments": {"version": "a=b"}}),
}


def pages_of(database, **filters):
    return [[each.verdict for each in page] for page, _ in VerdictQuery(**filters).run(database, Settings(), NOW)]


def test_a_list_skips_the_time_in_which_nothing_matches_and_misses_nothing(database, monkeypatch):
    monkeypatch.setattr(paging, "MOST_EXAMINED", 3)
    store(database, [verdict(True, NOW - age) for age in range(100)])
    # Three are within one millisecond, and share it with a verdict that does not match.
    ages = (49.9996, 50, 50.0003, 90)
    rare = {
        name: store(database, [verdict(**{"passed": True} | fields, at=NOW - age) for age in ages])
        for name, (_, fields) in RARE.items()
    }
    for name, (filters, _) in RARE.items():
        pages = pages_of(database, **filters)
        assert [each for page in pages for each in page] == rare[name]
        assert len(pages) < 15, name
    assert pages_of(database, tier="code") == [[]]


@pytest.mark.parametrize("database_kind", ["postgresql"], indirect=True)
def test_postgresql_still_knows_how_many_rows_match_an_unindexed_column(database):
    store(database, [verdict(True) for _ in range(50)])
    query = select(verdicts.verdicts.c.trace_id).where(unindexed(verdicts.verdicts.c.status) == "scored")
    with database.write() as connection:
        connection.exec_driver_sql("ANALYZE verdicts")
        written = query.compile(connection, compile_kwargs={"literal_binds": True})
        [explained] = connection.exec_driver_sql(f"EXPLAIN (FORMAT JSON) {written}").scalar_one()
    assert explained["Plan"]["Plan Rows"] == 50
