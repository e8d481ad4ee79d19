"""Runs a Celery worker in a thread of this process. Its judging tasks hand their jobs to the event loop."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from celery import Celery
from celery.worker import WorkController, state

from judgecore.errors import DatabaseUnavailable
from judgecore.store.database import Database
from rubrics.config import Config
from worker.queue.celery_app import ANY_WORKER_QUEUE, JUDGE_TASK, SCHEDULED_TASK, WITH_KEYS_QUEUE, broker_queue
from worker.queue.runner import Runner
from worker.queue.schedule import scheduled_jobs
from worker.queue.scheduled_run import run_scheduled


@contextmanager
def celery_worker(
    app: Celery, database: Database, config: Config, runner: Runner, has_keys: bool
) -> Iterator[threading.Thread]:
    loop = asyncio.get_running_loop()
    running: dict[str, threading.Lock] = defaultdict(threading.Lock)

    # Both tasks may safely fail while the database is unavailable, because their work stays due there.
    @app.task(name=JUDGE_TASK, shared=False, throws=(DatabaseUnavailable,))
    def judge(job_ids: list[int]) -> None:
        asyncio.run_coroutine_threadsafe(runner.take(job_ids), loop).result(timeout=60)

    @app.task(name=SCHEDULED_TASK, shared=False, throws=(DatabaseUnavailable,))
    def scheduled(name: str) -> None:
        # A run that outlasts its lease is sent again, and its copies must not fill the pool.
        if running[name].acquire(blocking=False):
            try:
                run_scheduled(database, config, name)
            finally:
                running[name].release()

    app.set_default()
    worker = WorkController(
        app=app,
        hostname=f"tracejudge@{runner.owner}",
        queues=[ANY_WORKER_QUEUE, *[WITH_KEYS_QUEUE] * has_keys, *map(broker_queue, runner.queues)],
        pool_cls="threads",
        # Judging keeps two threads even when every scheduled job is running.
        concurrency=len(scheduled_jobs(config.settings)) + 2,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )
    thread = threading.Thread(target=worker.start, name="celery", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        # Celery's own signal handlers stop the consumer this way. Its type stubs allow only the initial None.
        state.should_stop = 0  # type: ignore[assignment]
