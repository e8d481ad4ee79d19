"""Verdicts that ea2bd6a stored can be found by their conversation and user after the upgrade."""

from sqlalchemy import text

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index import browse, search
from tests.support.traces import trace_id
from tests.upgrade.test_released_database import released_url  # noqa: F401

FAILED, PASSED, ESCALATED = map(trace_id, ("failed", "passed", "escalated"))


def test_stored_verdicts_gain_their_ids(released_url):  # noqa: F811
    released = Database(released_url)
    with released.write() as connection:
        change = text("UPDATE verdicts SET verdict = replace(verdict, :old, :new) WHERE trace_id = :id")
        connection.execute(change, {"old": '"conversation_id":null', "new": '"conversation_id":"c-1"', "id": FAILED})
        connection.execute(text("DELETE FROM trace_users"))
        users = [{"id": each} for each in (PASSED, ESCALATED)]
        connection.execute(text("INSERT INTO trace_users VALUES (:id, '[email:0a1b2c3d]')"), users)
    released.close()
    database = Database.open(Settings(database=released_url))
    with database.read() as connection:
        for field, value, expected in (("conversation", "c-1", FAILED), ("user", "[email:0a1b2c3d]", PASSED)):
            [found] = verdicts.find(connection, verdicts.Filter(**{f"{field}_ids": [value]}))
            assert (found.trace_id, found.record()[f"{field}_id"]) == (expected, value)
            in_index = browse.VerdictSearch(text=search.value_term(field, value))
            assert browse.page(connection, in_index, 10).verdicts == [found]
        [job] = jobs.of_traces(connection, [ESCALATED])
        assert job.escalated.user_id == "[email:0a1b2c3d]"
    database.close()
