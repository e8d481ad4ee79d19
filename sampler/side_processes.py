"""Processes for the heavy reading. It is two thirds of a sampler's work, and Python gives one process one core."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import ParamSpec, TypeVar

from judgecore.runtime import collect_garbage_rarely

# Under this, handing work over costs more than it saves, and a quiet deployment never starts a process.
WORTH_HANDING_OVER_BYTES = 128 * 2**10
# The process that commits cannot keep up with more.
COUNT = min(os.cpu_count() or 1, 2)
_IDLE_SECONDS = 60
P = ParamSpec("P")
T = TypeVar("T")


class SideProcesses:
    """They start when first needed. A result raises BrokenProcessPool if one was killed; later work gets new ones."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._used_at = 0.0
        self._lock = threading.Lock()

    def submit(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with self._lock:
            self._used_at = time.monotonic()
            if self._pool:
                with suppress(BrokenProcessPool):
                    return self._pool.submit(function, *args, **kwargs)
            self._pool = ProcessPoolExecutor(COUNT, multiprocessing.get_context("spawn"), _begin)
            return self._pool.submit(function, *args, **kwargs)

    def stop_if_idle(self) -> None:
        """Gives their memory back."""
        with self._lock:
            if self._pool and time.monotonic() - self._used_at > _IDLE_SECONDS:
                self._pool.shutdown(wait=False)
                self._pool = None


def _begin() -> None:
    """The process lives exactly as long as its parent, which needs it while draining and may die by `kill -9`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Where cores are few, the parent goes first: all work passes through it.
    os.nice(5)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    collect_garbage_rarely()
