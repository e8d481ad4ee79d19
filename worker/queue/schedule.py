"""The jobs that run on a timer. Each is safe to run twice."""

import logging
import pkgutil
import time
from typing import NamedTuple

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.queues import movement, schedule

log = logging.getLogger(__name__)

# A run that has not ended by then is taken for dead, and the job is sent again.
_LONGEST_RUN_SECONDS = 900
_RETRY_SECONDS = 60


class Scheduled(NamedTuple):
    """`function` takes the database, the settings and the time. It is imported on first use, to keep start-up quick."""

    function: str
    every_seconds: float
    # Such a job goes to a worker that has the judges' keys, if one is running.
    uses_judges: bool = False


def scheduled_jobs(settings: Settings) -> dict[str, Scheduled]:
    timed = {
        "drift": Scheduled("worker.drift.check:check", settings.drift.every_seconds, uses_judges=True),
        "repeat_alerts": Scheduled("worker.alerts.alerting:repeat_firing", 60),
        "batches": Scheduled("worker.providers.batch.batches:advance_batches", 30, uses_judges=True),
        "distilled": Scheduled("worker.judging.distilled.review:review_distilled", 600, uses_judges=True),
        "rejudge": Scheduled("worker.rejudge:rejudge_past", 15, uses_judges=True),
        "metrics": Scheduled("worker.reporting.metrics:push_metrics", 60),
        "retention": Scheduled("worker.retention:expire_old", 600),
    }
    return timed | {"pull": Scheduled("sampler.pull:pull_all", 2)} if settings.pull else timed


def run_scheduled(database: Database, settings: Settings, name: str) -> None:
    if not (job := scheduled_jobs(settings).get(name)):
        return
    with database.write() as connection:
        if not schedule.claim(connection, name, time.time() + min(_LONGEST_RUN_SECONDS, 30 * job.every_seconds)):
            return
        state.increase(connection, movement.SCHEDULED_RUNS, 1)
        run = schedule.unfinished(connection, name) or schedule.UnfinishedRun(time.time())
        schedule.set_unfinished(connection, name, run)
    failure = None
    try:
        pkgutil.resolve_name(job.function)(database, settings, time.time())
    except UserError as error:
        failure = str(error)
        log.warning("The %s job will be tried again. %s", name, error)
    except Exception as error:
        failure = f"It raised {type(error).__name__}; the worker's log has the traceback."
        log.exception("The %s job will be tried again.", name)
    wait = min(job.every_seconds, _RETRY_SECONDS) if failure else job.every_seconds
    with database.write() as connection:
        schedule.put_off(connection, name, time.time() + wait)
        schedule.set_unfinished(connection, name, run._replace(error=failure) if failure else None)
