"""Runs decoding and reading in side processes, since they are two thirds of a sampler's work and need more cores."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, NamedTuple, ParamSpec, TypeVar

from pebble import ProcessExpired, ProcessPool

from judgecore.logs import ThrottledLog
from judgecore.runtime import collect_garbage_rarely

log = logging.getLogger(__name__)

# Smaller work costs more to hand over than to do, so a quiet deployment never starts a process.
MIN_TASK_BYTES = 128 * 2**10
# The main process, which commits the results, cannot keep up with more than two.
COUNT = min(os.cpu_count() or 1, 2)
# Work gets this long, and a second more for each MiB of it and of the work ahead of it.
DEADLINE_SECONDS = 20
_IDLE_SECONDS = 60
_CHECK_SECONDS = 0.25
_KILLED = "A side process was killed, perhaps for lack of memory."
P = ParamSpec("P")
T = TypeVar("T")


class SideProcessFailed(Exception):
    """A process died or got stuck. The work was not done, and later work gets new processes."""


class DeadlineMissed(SideProcessFailed):
    """This task is the one that was not done in time."""


class _Task(NamedTuple):
    size: int
    deadline: float


class SideProcesses:
    """A process pool that starts when it is first needed, and stops when idle to give its memory back.

    A pool's processes share one pipe for their results, so one that dies or stops while writing leaves the pipe
    unusable for all. After any failure the whole pool is therefore replaced, which pebble can do in that state.
    """

    def __init__(self) -> None:
        self._pool: ProcessPool | None = None
        self._unfinished: dict[Future[Any], _Task] = {}
        self._used_at = 0.0
        self._lock = threading.RLock()
        self._log = ThrottledLog(log)

    def submit(self, size: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """`size` is the number of bytes to read. The future always ends, with SideProcessFailed if need be."""
        result: Future[T] = Future()
        # A running future cannot be cancelled, so the deadline holds even if nobody waits any longer.
        result.set_running_or_notify_cancel()
        with self._lock:
            self._used_at = time.monotonic()
            pending_bytes = size + sum(task.size for task in self._unfinished.values())
            self._unfinished[result] = _Task(size, self._used_at + DEADLINE_SECONDS + pending_bytes / 2**20)
            try:
                pool = self._pool or self._start()
                pool.schedule(function, args, kwargs).add_done_callback(partial(self._finish, result))
            except (OSError, RuntimeError) as error:
                self._replace_pool(f"The side processes cannot take work: {error}.")
        return result

    def _start(self) -> ProcessPool:
        if not threading.main_thread().is_alive():
            raise RuntimeError("tracejudge is stopping")
        self._pool = ProcessPool(COUNT, initializer=_initialize_process, context=multiprocessing.get_context("spawn"))
        threading.Thread(target=self._supervise, args=[self._pool], name="side processes", daemon=True).start()
        return self._pool

    def _finish(self, result: Future[T], done: Future[T]) -> None:
        with self._lock:
            if result not in self._unfinished:
                return
            if isinstance(error := done.exception(), ProcessExpired | BrokenProcessPool):
                self._replace_pool(_KILLED)
                return
            del self._unfinished[result]
        if error:
            result.set_exception(error)
        else:
            result.set_result(done.result())

    def _supervise(self, pool: ProcessPool) -> None:
        """Enforces deadlines, since pebble's timeout covers neither queued work nor a process that is writing."""
        while self._pool is pool:
            time.sleep(_CHECK_SECONDS)
            with self._lock:
                if self._pool is pool:
                    self._check(pool, time.monotonic())
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()

    def _check(self, pool: ProcessPool, now: float) -> None:
        if late := [result for result, task in self._unfinished.items() if task.deadline < now]:
            cause = "A side process did not finish its work in time."
            del self._unfinished[late[0]]
            self._replace_pool(cause)
            late[0].set_exception(DeadlineMissed(cause))
        elif not pool.active:
            self._replace_pool(_KILLED)
        elif not self._unfinished and now - self._used_at > _IDLE_SECONDS:
            self._pool = None

    def _replace_pool(self, cause: str) -> None:
        self._log.warning(f"{cause} Later work gets new processes.")
        abandoned, self._unfinished, self._pool = self._unfinished, {}, None
        for result in abandoned:
            result.set_exception(SideProcessFailed(cause))


def _initialize_process() -> None:
    """The process lives exactly as long as its parent, which needs it while draining and may die by `kill -9`."""
    # The parent gets priority when cores are few, because all work passes through it.
    os.nice(5)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    collect_garbage_rarely()
