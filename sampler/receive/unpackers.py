"""Unpacks large requests in other processes, since that is half of a sampler's work and Python gives it one core."""

import asyncio
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from judgecore.runtime import collect_garbage_rarely
from judgecore.settings import Settings
from sampler.receive.unpack import Unpacked, Upload, unpack

# Under this, handing a request over costs more than it saves, and a quiet deployment never starts a process.
_WORTH_HANDING_OVER_BYTES = 128 * 2**10
# The process that commits and decides cannot keep up with more.
_MOST_PROCESSES = 2


class Unpackers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None

    async def unpack(self, upload: Upload) -> Unpacked:
        """Also raises BrokenProcessPool when a process was killed; the next call starts new ones."""
        if upload.likely_size < _WORTH_HANDING_OVER_BYTES:
            return await asyncio.to_thread(unpack, upload, self._settings)
        processes = max(min((os.cpu_count() or 1) - 1, _MOST_PROCESSES), 1)
        pool = self._pool = self._pool or ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _begin)
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, unpack, upload, self._settings)
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise


def _begin() -> None:
    """The process lives exactly as long as its parent, which needs it while draining and may die by `kill -9`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    collect_garbage_rarely()
