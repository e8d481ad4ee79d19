"""Sends whatever is due to the broker: new work, retries, and work whose message or worker was lost."""

from collections import defaultdict
from collections.abc import Mapping

from celery import Celery
from kombu.exceptions import OperationalError

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.queues import jobs, schedule, workers
from judgecore.store.queues.jobs import JobQueue
from worker.queue.celery_app import ANY_WORKER_QUEUE, JUDGE_TASK, SCHEDULED_TASK, WITH_KEYS_QUEUE, broker_queue
from worker.queue.schedule import ScheduledJob

# A worker claims one task's jobs at a time, and each claim waits for the database, so a task carries many jobs.
_JOBS_PER_TASK = 256
# Work is sent again if no worker has claimed it after this long.
_RESEND_SECONDS = 10


def send_due_jobs(app: Celery, database: Database, now: float) -> None:
    """Tops up each queue separately to its workers' capacity, so that a stuck queue holds up no other."""
    capacities: dict[JobQueue, list[workers.QueueCapacity]] = defaultdict(list)
    with database.read() as connection:
        for each in workers.queue_capacities(connection, now):
            capacities[JobQueue(each.rubric, each.escalated)].append(each)
        versions = {queue: {each.version for each in of_workers} for queue, of_workers in capacities.items()}
        due = [queue for queue in capacities if jobs.any_due(connection, queue, versions[queue], now)]
        in_flight = {queue: jobs.count_dispatched(connection, queue, now) for queue in due}
    for queue in due:
        capacity = sum(each.jobs for each in capacities[queue])
        # Workers hold spare jobs, so topping them up can wait until there is room for a task that is worth its cost.
        per_task = min(_JOBS_PER_TASK, capacity // 12 + 1)
        if capacity - in_flight[queue] < per_task:
            continue
        with database.write() as connection:
            ids = jobs.mark_sent(connection, queue, versions[queue], now, now + _RESEND_SECONDS, capacity)
        for batch in chunks(ids, per_task):
            _send(app, JUDGE_TASK, batch, broker_queue(queue))


def send_due_scheduled(app: Celery, database: Database, scheduled: Mapping[str, ScheduledJob], now: float) -> None:
    with database.read() as connection:
        if not schedule.any_due(connection, scheduled, now):
            return
        has_keys = workers.capacity(connection, now) > 0
    with database.write() as connection:
        due = schedule.mark_sent(connection, scheduled, now, now + _RESEND_SECONDS)
    for name in due:
        queue = WITH_KEYS_QUEUE if has_keys and scheduled[name].uses_judges else ANY_WORKER_QUEUE
        _send(app, SCHEDULED_TASK, name, queue)


def _send(app: Celery, task: str, argument: object, queue: str) -> None:
    try:
        app.send_task(task, [argument], queue=queue, ignore_result=True)
    except OperationalError as error:
        raise UserError(f"The broker is unavailable, so work waits in the database: {error}") from None
