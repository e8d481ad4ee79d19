"""Decides and deletes traces ahead of time while the buffer is nearly full.

Refusing the service that fills it would not be enough, since a Collector sends all services in one request.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate

from judgecore.chunks import chunks
from judgecore.logs import ThrottledLog
from judgecore.masking import Masker
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from judgecore.store.ingest.buffer_space import BufferSpace, BufferSpaceMeter

log = logging.getLogger(__name__)

_MOST_TRACES_AT_ONCE = 50_000


class EarlyClearer:
    def __init__(self, database: Database, settings: Settings, masker: Masker) -> None:
        self._database = database
        self._quiet_seconds = settings.sampling.quiet_seconds
        self._masker = masker
        self._meter = BufferSpaceMeter(database, settings)
        self._space_acted_on: BufferSpace | None = None
        self._lock = threading.Lock()
        self._log = ThrottledLog(log)

    def make_room(
        self,
        now: float,
        decide: Callable[[Sequence[buffer.BufferedTrace]], None],
        release_turns: Callable[[float, int], None],
    ) -> None:
        """Acts once on each measurement, and in one thread at a time. `decide` must not let a trace wait."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            if (space := self._meter.room(now)) is self._space_acted_on:
                return
            self._space_acted_on = space
            if space.held_excess:
                self._log.warning("Deciding conversations early to make room. Raise `listen.max_buffer_mb`.")
                release_turns(now, space.held_excess)
            if space.excess:
                expendable = self._expendable(space, now)
                for group in (group for chunk in chunks(expendable) for group in buffer.in_rounds(chunk)):
                    if undecided := [entry for entry in group if not entry.decided]:
                        decide(undecided)
                    with self._database.write() as connection:
                        buffer.remove_decided(connection, [entry.trace_id for entry in group])
                if len(expendable) == _MOST_TRACES_AT_ONCE:
                    self._meter.forget()
        finally:
            self._lock.release()

    def _expendable(self, space: BufferSpace, now: float) -> list[buffer.BufferedTrace]:
        without_llm, with_llm = space.large_services or space.by_service, space.largest_services or space.by_service
        largest = self._masker.text(max(with_llm, key=with_llm.__getitem__, default=""))
        self._log.warning(f"Making room in the buffer, of which the service {largest!r} holds the most.")
        with self._database.read() as connection:
            begun_by = now - self._quiet_seconds
            traces = buffer.most_expendable(connection, without_llm, with_llm, begun_by, _MOST_TRACES_AT_ONCE)
        freed_before = accumulate((entry.bytes for entry in traces), initial=0)
        excess = space.excess
        return [entry for entry, freed in zip(traces, freed_before, strict=False) if freed < excess]
