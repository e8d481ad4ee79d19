import time

from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.times import HOUR
from tests.support.console import recent, words_of


def test_the_overview_shows_a_stall_before_and_after_the_first_verdict(database, console):
    assert "Judging has stopped" not in words_of(console.get("/"))
    with database.write() as connection:
        jobs.add(connection, ["a"], ["task_success"], time.time() - HOUR)
    assert "Judging has stopped" in words_of(console.get("/"))
    with database.write() as connection:
        verdicts.save(connection, [recent(True)])
    page = words_of(console.get("/"))
    assert "Judging has stopped" in page
    assert "Rates are weighted" in page
