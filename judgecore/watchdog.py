"""Finds the threads of this process that have stopped making progress, for the liveness probe."""

import threading
import time

# Calls to sinks and to the broker time out long before this, and a step that fails has still ended.
STUCK_SECONDS = 600.0


class WatchedThread(threading.Thread):
    """A thread that repeats a step. It sets `busy_since` to the monotonic time during a step, and to None between."""

    busy_since: float | None = None


def stuck_threads() -> list[str]:
    limit = time.monotonic() - STUCK_SECONDS
    watched = (thread for thread in threading.enumerate() if isinstance(thread, WatchedThread))
    return [thread.name for thread in watched if (since := thread.busy_since) is not None and since < limit]
