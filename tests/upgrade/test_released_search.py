"""What ea2bd6a stored can be searched like anything stored since."""

import math

from sqlalchemy import text

from judgecore.settings import Settings
from judgecore.store import erasure
from judgecore.store.database import Database
from tests.judgecore.store.test_browse import found
from tests.support.traces import trace_id
from tests.upgrade.test_released_database import released_url  # noqa: F401


def test_stored_requests_signs_and_levels_are_found_until_the_transcript_expires(released_url):  # noqa: F811
    released = Database(released_url)
    with released.write() as connection:
        for old, new in ("invents", "invents $ 환불을"), ('"label":"fail"', '"label":"poor"'):
            connection.execute(text("UPDATE verdicts SET verdict = replace(verdict, :a, :b)"), {"a": old, "b": new})
    released.close()
    database = Database.open(Settings(database=released_url))
    [failed] = found(database, text="order ships $ 환불", label="fail")
    assert (failed.trace_id, failed.final.label) == (trace_id("failed"), "poor")
    with database.write() as connection:
        erasure.expire_transcripts(connection, math.inf, 100)
    assert (found(database, text="ships 환불"), found(database, text="환불")) == ([], [failed])
    database.close()
