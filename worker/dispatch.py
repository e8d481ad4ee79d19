"""Sends whatever is due to the broker: new work, retries, and work whose message or worker was lost."""

from collections.abc import Collection

from celery import Celery
from kombu.exceptions import OperationalError

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.store import jobs, schedule, workers
from judgecore.store.database import Database
from worker.celery_app import JUDGE_TASK, RESEND_SECONDS, SCHEDULED_TASK

# A task costs as much CPU as a model call, so each carries several jobs.
_JOBS_PER_TASK = 64


def send_due_jobs(app: Celery, database: Database, rubrics: jobs.Rubrics, now: float) -> None:
    with database.read() as connection:
        if not jobs.any_due(connection, rubrics, now) or not (capacity := workers.capacity(connection, now)):
            return
        # Workers hold spare jobs, so topping them up can wait until there is room for a task that is worth its cost.
        per_task = min(_JOBS_PER_TASK, capacity // 16 + 1)
        if capacity - jobs.count_out(connection, now) < per_task:
            return
    with database.write() as connection:
        ids = jobs.mark_sent(connection, rubrics, now, now + RESEND_SECONDS, capacity)
    for batch in chunks(ids, per_task):
        _send(app, JUDGE_TASK, batch)


def send_due_scheduled(app: Celery, database: Database, names: Collection[str], now: float) -> None:
    with database.read() as connection:
        if not schedule.any_due(connection, names, now):
            return
    with database.write() as connection:
        due = schedule.mark_sent(connection, names, now, now + RESEND_SECONDS)
    for name in due:
        _send(app, SCHEDULED_TASK, name)


def _send(app: Celery, task: str, argument: object) -> None:
    try:
        app.send_task(task, [argument], ignore_result=True)
    except OperationalError as error:
        raise UserError(f"The broker is unavailable, so work waits in the database: {error}") from None
