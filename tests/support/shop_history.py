"""A shop's verdicts, with something for each filter of the read API and the MCP tools to find."""

import time

from judgecore.feedback import Feedback
from judgecore.store import alerts
from judgecore.store.ingest import feedback
from tests.support.console import drift_alert, recent, store_judged
from tests.support.failure_history import name_modes, sort_into
from tests.support.verdict_history import DAY

MODE = "Invents a delivery date"


def store_shop(database):
    """Returns the verdicts, of which every third fails. Each four share a time, and all failures are in mode 1."""
    stored = [
        recent(
            n % 3 > 0,
            ago=7200 + n // 4 * DAY,
            user_id=f"user-{n % 5}",
            conversation_id=f"chat/{n % 7}",
            segments={"service": "shop", "version": ("1.4", "1.5")[n % 2], "feature": ("cart", "refunds")[n % 4 // 2]},
        )
        for n in range(48)
    ]
    store_judged(database, stored)
    [mode_id] = name_modes(database, MODE, at=time.time() - 28 * DAY)
    sort_into(database, [(each, mode_id) for each in stored[::3]])
    with database.write() as connection:
        given = [Feedback(each.trace_id, "", "down", "Wrong.", None, time.time(), True, True) for each in stored[:9]]
        feedback.add(connection, given)
        for title in "first", "second", "third":
            alerts.start(connection, drift_alert(stored[:1], title))
    return stored
