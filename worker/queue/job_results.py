"""Stores the results of jobs, and queues their verdicts for export in the same transaction."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.store.queues import inline_buffer, jobs, outbox
from judgecore.store.queues.jobs import Job
from judgecore.store.verdicts import verdict_totals, verdicts
from judgecore.verdict import Verdict
from worker.alerts.alerting import raise_alert, resolve_alert

SET_ASIDE_ALERT = "traces_set_aside"


class JobResult(NamedTuple):
    """`job` is as it should now be stored, or has the state `done`."""

    job: Job
    verdict: Verdict | None = None


def store_job_results(
    connection: Connection, settings: Settings, owner: str, results: Sequence[JobResult], now: float
) -> set[int]:
    """Returns the ids of the jobs that were still `owner`'s. The results of the others are dropped."""
    held = jobs.lock_held(connection, [job.id for job, _ in results], owner)
    results = [result for result in results if result.job.id in held]
    in_line = inline_buffer.lock(connection, {job.trace_id for job, _ in results}) if settings.inline_sinks else set()
    jobs.remove(connection, [job.id for job, _ in results if job.state == "done"])
    jobs.save(connection, [job for job, _ in results if job.state == "running"], "escalated")
    stopped = [job for job, _ in results if job.state in ("waiting", "set_aside")]
    jobs.save(connection, stopped, "state", "due_at", "tries", "error")
    stored = verdicts.save(connection, [verdict for _, verdict in results if verdict])
    verdict_totals.add(connection, stored)
    wanted = {(job.trace_id, job.rubric) for job, _ in results if job.export}
    finished = [each for each in stored if each.status != "pending" and (each.trace_id, each.rubric) in wanted]
    _export(connection, settings, finished, in_line, now)
    if in_line:
        inline_buffer.release_unless_judging(connection, in_line, now)
    if any(job.state == "set_aside" for job in stopped):
        detail = "They kept failing while others were judged. `tracejudge retry --list` shows them."
        raise_alert(connection, settings, SET_ASIDE_ALERT, "Some traces were set aside", detail, now)
    return held


def _export(connection: Connection, settings: Settings, finished: list[Verdict], in_line: set[str], now: float) -> None:
    if not settings.export:
        return
    items = [outbox.OutboxItem(orjson.dumps(verdict), verdict.trace_id) for verdict in finished]
    inline = {outbox.queue_name("export", sink.name) for sink in settings.inline_sinks}
    others = [name for sink in settings.export if (name := outbox.queue_name("export", sink.name)) not in inline]
    outbox.add(connection, others, items, now)
    outbox.add(connection, inline, [item for item in items if item.trace_id not in in_line], now)
    waiting = [
        inline_buffer.InlineItem(trace_id, "verdict", payload) for payload, trace_id in items if trace_id in in_line
    ]
    inline_buffer.add(connection, waiting)


def requeue(connection: Connection, settings: Settings, set_aside: Sequence[Job], now: float) -> None:
    """Takes back the unscored verdicts that stood in for these jobs, and starts the jobs afresh."""
    for job in set_aside:
        jobs.remove(connection, [job.id])
        verdicts.withdraw(connection, verdicts.Filter([job.trace_id], job.rubric, status="unscored"))
        jobs.add(connection, [job.trace_id], [job.rubric], now, job.export, job.batch)
    if not jobs.count_set_aside(connection):
        resolve_alert(connection, settings, SET_ASIDE_ALERT, now)
