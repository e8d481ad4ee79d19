"""Repeats one step of work on a thread for as long as the service runs."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from exporters.sink import SinkDown
from judgecore.errors import UserError
from judgecore.logs import ThrottledLog
from judgecore.retry import backoff_seconds
from judgecore.watchdog import WatchedThread

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 15
_LONGEST_RETRY_AFTER_SECONDS = 600
_FINISH_SECONDS = 5


@asynccontextmanager
async def repeating(
    name: str,
    step: Callable[[float], object],
    clock: Callable[[], float],
    idle_seconds: float = 0.05,
    finish: bool = False,
) -> AsyncIterator[None]:
    """Calls `step(clock())`: again at once while it returns something true, and with back-off while it raises.

    With `finish`, the work that is waiting at the end is done too, for a few seconds.
    """
    stopping = threading.Event()
    abandoned = threading.Event()

    def repeat() -> None:
        failures, throttled = 0, ThrottledLog(log)
        while not abandoned.is_set():
            is_last = stopping.is_set()
            if is_last and not finish:
                return
            thread.busy_since = time.monotonic()
            try:
                wait = 0.0 if step(clock()) else idle_seconds
                if failures:
                    log.info("%s: working again.", name)
                failures = 0
            except Exception as error:
                failures += 1
                throttled.warning(f"{name}: {error}", with_traceback=not isinstance(error, UserError | SinkDown))
                asked = min(error.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS) if isinstance(error, SinkDown) else 0
                wait = max(backoff_seconds(failures, 0.25, _LONGEST_BACKOFF_SECONDS), asked)
            thread.busy_since = None
            if is_last and wait:
                return
            stopping.wait(wait)

    thread = WatchedThread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        await asyncio.to_thread(thread.join, _FINISH_SECONDS)
        abandoned.set()
