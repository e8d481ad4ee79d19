"""Runs one scheduled job, and records whether it failed and when it is next due. Every job is safe to run twice."""

import logging
import time
from collections.abc import Callable
from functools import partial

from judgecore.errors import UserError
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.queues import movement, schedule
from rubrics.config import Config
from sampler.pull import pull_all
from worker import retention
from worker.alerts.alerting import repeat_firing
from worker.drift.check import check_drift
from worker.failures.job import sort_failures
from worker.judging.distilled.review import review_distilled
from worker.providers.batch.batches import advance_batches
from worker.queue.schedule import scheduled_jobs
from worker.rejudge import rejudge_past
from worker.reporting.metrics import push_metrics

log = logging.getLogger(__name__)

# A run that has not ended after this long is presumed dead, and the job is sent again.
_LONGEST_RUN_SECONDS = 900
_RETRY_SECONDS = 60


def run_scheduled(database: Database, config: Config, name: str) -> None:
    if not (job := scheduled_jobs(config.settings).get(name)):
        return
    with database.write() as connection:
        if not schedule.claim(connection, name, time.time() + min(_LONGEST_RUN_SECONDS, 30 * job.every_seconds)):
            return
        state.increase(connection, movement.SCHEDULED_RUNS, 1)
        run = schedule.unfinished(connection, name) or schedule.UnfinishedRun(time.time())
        schedule.set_unfinished(connection, name, run)
    failure = None
    try:
        _functions(database, config)[name](time.time())
    except UserError as error:
        failure = str(error)
        log.warning("The %s job will be tried again. %s", name, error)
    except Exception as error:
        failure = f"It raised {type(error).__name__}; the worker's log has the traceback."
        log.exception("The %s job will be tried again.", name)
    wait = min(job.every_seconds, _RETRY_SECONDS) if failure else job.every_seconds
    with database.write() as connection:
        schedule.postpone(connection, name, time.time() + wait)
        schedule.set_unfinished(connection, name, run._replace(error=failure) if failure else None)


def _functions(database: Database, config: Config) -> dict[str, Callable[[float], None]]:
    return {
        "drift": partial(check_drift, database, config),
        "repeat_alerts": partial(repeat_firing, database, config.settings),
        "batches": partial(advance_batches, database, config.settings),
        "distilled": partial(review_distilled, database, config.settings),
        "rejudge": partial(rejudge_past, database, config),
        "failure_modes": partial(sort_failures, database, config),
        "metrics": partial(push_metrics, database, config),
        "retention": partial(retention.expire_old, database, config),
        "pull": partial(pull_all, database, config.settings),
    }
