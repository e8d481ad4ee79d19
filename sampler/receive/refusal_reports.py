"""Reports refused requests in the log, in the database for alerts and `doctor`, and to `/readyz`."""

import asyncio
import logging
import time
from contextlib import suppress

from judgecore.errors import DatabaseUnavailable
from judgecore.logs import ThrottledLog
from judgecore.store.database import Database
from judgecore.store.ingest import refusals
from judgecore.store.ingest.refusals import Refusals

log = logging.getLogger(__name__)

_RECORD_EVERY_SECONDS = 5


class RefusalReporter:
    """`is_failing` is true from a failure until a request is stored, or until refusals have ended and are recorded.

    The second way matters because a load balancer sends no request to a receiver that is not ready.
    """

    def __init__(self, database: Database) -> None:
        self.is_failing = False
        self._database = database
        self._log = ThrottledLog(log)
        self._unrecorded: Refusals | None = None
        self._recording: asyncio.Task[None] | None = None

    def report(self, cause: str, is_failure: bool) -> None:
        self.is_failing |= is_failure
        self._log.warning(f"Asking clients to send their spans again. {cause}")
        now = time.time()
        self._unrecorded = Refusals(self._unrecorded.first_at if self._unrecorded else now, now, cause)
        if self._recording is None or self._recording.done():
            self._recording = asyncio.create_task(self._record())

    async def _record(self) -> None:
        """What cannot be written now, as on a full disk, is kept until it can be."""
        while latest := self._unrecorded:
            with suppress(DatabaseUnavailable):
                await asyncio.to_thread(self._write, latest)
                if self._unrecorded is latest:
                    self._unrecorded = None
            await asyncio.sleep(_RECORD_EVERY_SECONDS)
        self.is_failing = False

    def _write(self, latest: Refusals) -> None:
        with self._database.write() as connection:
            refusals.record(connection, latest)
