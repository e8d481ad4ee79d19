"""Measures how much more the buffer can take, within its limit and on its disk, and which services fill it."""

import math
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.database import WAL_SIZE_LIMIT, Database
from judgecore.store.ingest import buffer

# Deciding and deleting need room too, so spans must never fill a disk to the last byte.
_DISK_RESERVE_BYTES = 256 * 2**20
# Past this share of the buffer's limit, waiting traces are decided early.
_CROWDED_SHARE = 0.8
# The last part of the buffer is kept for the services that do not fill it.
_RESERVED_SHARE = 0.1
_PLENTY_BYTES = 2**30


class BufferSpace(NamedTuple):
    """`limit` is `listen.max_buffer_mb`, or less if the disk sets it. `by_service` is filled only when `excess` > 0.

    Turns that are `held` for their conversations are not part of `used`, so they never cause a refusal.
    """

    used: int
    limit: int
    by_service: dict[str, int]
    cause_when_full: str
    is_disk_full: bool = False
    held: int = 0

    @property
    def held_excess(self) -> int:
        """The bytes of held turns to free. They get only what other traces leave of _CROWDED_SHARE of the limit."""
        return min(max(self.used + self.held - int(self.limit * _CROWDED_SHARE), 0), self.held)

    @property
    def excess(self) -> int:
        """The bytes to free to get back to _CROWDED_SHARE of the limit, or 0 if emptying the buffer cannot help."""
        return max(self.used - int(self.limit * _CROWDED_SHARE), 0) if self.limit else 0

    @property
    def large_services(self) -> dict[str, int]:
        return {name: size for name, size in self.by_service.items() if size > self.limit * _RESERVED_SHARE}

    @property
    def largest_services(self) -> dict[str, int]:
        """The large services that hold at least an even share of what the large ones hold together."""
        large = self.large_services
        even_share = fmean(large.values()) if large else 0
        return {name: size for name, size in large.items() if size >= even_share}

    def refusal(self, services: Collection[str] = ()) -> str | None:
        """Returns why these services' spans must be refused now, if so. Without `services`, why all must be."""
        unreserved, largest = self.limit * (1 - _RESERVED_SHARE), self.largest_services
        # What the largest services added to the reserve between two measurements must not block the others.
        overshoot = max(sum(largest.values()) - unreserved, 0)
        if self.is_disk_full or self.used - overshoot >= self.limit:
            return self.cause_when_full
        if self.used > unreserved and not largest.keys().isdisjoint(services):
            return f"{self.cause_when_full} Only the services that fill the buffer are being refused."
        return None


class BufferSpaceMeter:
    """Measuring reads a row for each buffered trace, so a measurement is used for a while."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._latest: BufferSpace | None = None
        self._measured_at = -math.inf
        self._good_for_seconds = 0.0

    def room(self, now: float) -> BufferSpace:
        if self._latest and 0 <= now - self._measured_at < self._good_for_seconds:
            return self._latest
        started_at = time.thread_time()
        with self._database.read() as connection:
            room = measure(connection, self._database, self._settings)
        usual_seconds = 5 if room.limit - room.used > _PLENTY_BYTES else 1
        # With millions of traces waiting, measuring still takes no more than a tenth of the time.
        self._good_for_seconds = max(usual_seconds, 10 * (time.thread_time() - started_at))
        self._latest, self._measured_at = room, now
        return room

    def forget(self) -> None:
        self._good_for_seconds = 0


def measure(connection: Connection, database: Database, settings: Settings) -> BufferSpace:
    """Measures without writing, so that it also works on a disk that is completely full."""
    (used, held), limit = buffer.sizes(connection), settings.listen.max_buffer_mb * 2**20
    cause = "The buffer of undecided traces is full. Raise `listen.max_buffer_mb`, or add a sampler."
    room = BufferSpace(used, limit, {}, cause, held=held)
    on_disk = _room_on_disk(connection, database.file) if database.file else math.inf
    if on_disk <= 0 or used + on_disk < limit:
        cause = f"The disk that holds {database.file} is nearly full. Free some space on it."
        room = BufferSpace(used, int(min(max(used + on_disk, 0), limit)), {}, cause, on_disk <= 0, held)
    return room._replace(by_service=buffer.size_by_service(connection)) if room.excess else room


def _room_on_disk(connection: Connection, file: Path) -> float:
    """SQLite's files do not shrink when rows are deleted, so the room inside them counts as well as the disk's."""
    page_size, pages, free_pages = (
        int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
        for name in ("page_size", "page_count", "freelist_count")
    )
    # Pages that are so far only in the write-ahead log will need room in the main file.
    for_log = shutil.disk_usage(file).free - max(pages * page_size - file.stat().st_size, 0)
    with suppress(FileNotFoundError):
        for_log += min(Path(f"{file.resolve()}-wal").stat().st_size, WAL_SIZE_LIMIT)
    # Every write passes through the log, which cannot use the main file's free pages.
    return for_log + free_pages * page_size - _DISK_RESERVE_BYTES if for_log >= WAL_SIZE_LIMIT else -math.inf
