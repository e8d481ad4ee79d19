"""Gives the service's loops the time, and first corrects stored due times if the system clock has jumped."""

import logging
import threading
import time

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.providers import circuit_breakers, spend
from judgecore.store.queues import due_times, movement, schedule
from judgecore.store.sql import hold_lock
from sampler.pull import progress
from worker.queue.schedule import scheduled_jobs

log = logging.getLogger(__name__)

_SMALLEST_STEP_SECONDS = 5
# Work that began before a step back stores times by the old clock when it ends, so the correction is repeated.
_REPEATS_AFTER_SECONDS = (0, 5, 30, 150)
_BREAKER_TIMES = ("free_at", "throttled_until", "paused_at", "probe_at", "failing_since")


class ServiceClock:
    """Detects a step (a jump of the system clock) by comparing it with the monotonic clock. `steps` counts them."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.steps = 0
        self._database = database
        self._settings = settings
        self._lock = threading.Lock()
        self._corrections_at: list[float] = []
        self._last_time = time.time()
        self._offset = self._last_time - time.monotonic()
        with database.read() as connection:
            # This also detects a step back that happened while no process was running.
            self._offset += max(movement.load(connection).watched_at - self._last_time, 0)

    def now(self) -> float:
        with self._lock:
            now, monotonic = time.time(), time.monotonic()
            if abs(step := now - monotonic - self._offset) > _SMALLEST_STEP_SECONDS:
                if step > 0:
                    with self._database.write() as connection:
                        due_times.after_step_forward(connection, self._settings, self._last_time, now)
                else:
                    self._corrections_at = [monotonic + seconds for seconds in _REPEATS_AFTER_SECONDS]
                log.warning("The system clock has moved by %+.0f s, so stored due times are being corrected.", step)
                self.steps += 1
            self._last_time, self._offset = now, now - monotonic
            if self._corrections_at and self._corrections_at[0] <= monotonic:
                self._correct_step_back(now)
                del self._corrections_at[0]
            return now

    def _correct_step_back(self, now: float) -> None:
        with self._database.write() as connection:
            due_times.after_step_back(connection, self._settings, now)
        with self._database.write() as connection:
            for name, job in scheduled_jobs(self._settings).items():
                schedule.bring_forward(connection, name, now + job.every_seconds)
        with self._database.write() as connection:
            _end_breaker_waits(connection, now)
        for source in self._settings.pull:
            with self._database.write() as connection:
                _rewind_source(connection, source.name, now)


def _end_breaker_waits(connection: Connection, now: float) -> None:
    hold_lock(connection, spend.LOCK)
    for breaker_id, breaker in circuit_breakers.load(connection).items():
        circuit_breakers.put(
            connection, breaker_id, breaker | {name: now for name in _BREAKER_TIMES if (breaker.get(name) or 0) > now}
        )


def _rewind_source(connection: Connection, name: str, now: float) -> None:
    """Makes a pull source search the repeated period again, since new spans will carry times from that period."""
    hold_lock(connection, f"pull:{name}")
    stored = progress.load(connection, name)
    stored.retry_at = min(stored.retry_at, now)
    if cursor := stored.cursor:
        if cursor.reached > now:
            cursor.scans.pop("recent", None)
        cursor.earliest, cursor.reached, cursor.sweep_from = (
            min(moment, int(now)) for moment in (cursor.earliest, cursor.reached, cursor.sweep_from)
        )
        cursor.rest_until.clear()
        for gap in cursor.gaps:
            gap.retry_at = min(gap.retry_at, now)
    progress.save(connection, name, stored)
