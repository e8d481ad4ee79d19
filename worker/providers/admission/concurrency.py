"""Limits how many calls one process has in flight to one judge, and adapts that limit to the judge's speed."""

import asyncio
from collections import deque

from worker.providers.responses import CallOutcome, ErrorKind, Failure

_FIRST_LIMIT = 32


class AdaptiveConcurrency:
    """The limit doubles with each round of quick answers. After a 429 or a slow answer it grows only by a quarter."""

    def __init__(self, most: int, timeout_seconds: float) -> None:
        self.limit = float(min(_FIRST_LIMIT, most))
        self._most = most
        self._timeout_seconds = timeout_seconds
        self._growth = 1.0
        self._cut_at = 0.0
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self, timeout: float) -> None:
        """Raises TimeoutError if the limit leaves no room for another call within `timeout` seconds."""
        if self._in_flight + 1 <= self.limit:
            self._in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            async with asyncio.timeout(timeout):
                await turn
        except BaseException:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._in_flight -= 1
        self._wake()

    def note(self, outcome: CallOutcome, started_at: float, now: float) -> None:
        slowness = (now - started_at) / self._timeout_seconds
        if slowness > 0.5 or (isinstance(outcome, Failure) and outcome.kind is ErrorKind.THROTTLED):
            # The limit is lowered only once for all the calls that were in flight together.
            if started_at >= self._cut_at:
                self.limit = max(min(self.limit, self._in_flight) * 0.7, 1)
                self._growth, self._cut_at = 0.25, now
        elif not isinstance(outcome, Failure) and slowness < 0.25 and self._in_flight * 2 >= self.limit:
            self.limit = min(self.limit + self._growth, self._most)
            self._wake()

    def _wake(self) -> None:
        while self._waiting and self._in_flight + 1 <= self.limit:
            turn = self._waiting.popleft()
            if not turn.done():
                self._in_flight += 1
                turn.set_result(None)
