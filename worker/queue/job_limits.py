"""Decides which of a worker's jobs run now, so that memory is bounded and no queue starves another."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from judgecore.store.queues.jobs import JobQueue


@dataclass(slots=True)
class _Usage:
    """Counts what one queue is running. `slow` holds the permits that no longer count against other queues."""

    jobs: int = 0
    bytes: int = 0
    slow: set[asyncio.Future[None]] = field(default_factory=set)
    waiting: deque[tuple[asyncio.Future[None], int]] = field(default_factory=deque)


class JobLimiter:
    """Runs `most_jobs` jobs at once, with `most_bytes` of transcripts. The least busy queue goes next.

    A queue whose jobs hang must not starve others. So a job that has run for `slow_seconds` counts only against its
    own queue, and each queue may always hold one transcript, or its part of a further quarter of `most_bytes`.
    """

    def __init__(self, queues: Collection[JobQueue], most_jobs: int, most_bytes: int, slow_seconds: float) -> None:
        self._usage = {queue: _Usage() for queue in queues}
        self._most_jobs = most_jobs
        self._most_bytes = most_bytes
        self._assured_bytes = most_bytes // (4 * len(queues) or 1)
        self._slow_seconds = slow_seconds

    @asynccontextmanager
    async def taken(self, queue: JobQueue, size: int) -> AsyncIterator[None]:
        usage, loop = self._usage[queue], asyncio.get_running_loop()
        permit: asyncio.Future[None] = loop.create_future()
        usage.waiting.append((permit, size))
        self._start_what_fits()
        timer = None
        try:
            await permit
            timer = loop.call_later(self._slow_seconds, self._mark_slow, usage, permit)
            yield
        finally:
            if timer:
                timer.cancel()
            if not permit.cancelled():
                usage.jobs -= 1
                usage.bytes -= size
                usage.slow.discard(permit)
            self._start_what_fits()

    def _mark_slow(self, usage: _Usage, permit: asyncio.Future[None]) -> None:
        usage.slow.add(permit)
        self._start_what_fits()

    def _start_what_fits(self) -> None:
        while ready := [usage for usage in self._usage.values() if usage.waiting and self._next_fits(usage)]:
            usage = min(ready, key=lambda each: each.jobs)
            permit, size = usage.waiting.popleft()
            if not permit.cancelled():
                usage.jobs += 1
                usage.bytes += size
                permit.set_result(None)

    def _next_fits(self, usage: _Usage) -> bool:
        everyone, size = self._usage.values(), usage.waiting[0][1]
        if sum(each.jobs - len(each.slow) for each in everyone) + len(usage.slow) >= self._most_jobs:
            return False
        is_assured = not usage.jobs or usage.bytes + size <= self._assured_bytes
        return is_assured or sum(each.bytes for each in everyone) + size <= self._most_bytes
