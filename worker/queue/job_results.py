"""Stores the results of jobs, and queues their verdicts for export in the same transaction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import orjson
from sqlalchemy import Connection

from exporters.verdict_sinks.payloads import read_verdicts
from judgecore.settings import Settings
from judgecore.settings.export import OtlpReceiver
from judgecore.store.queues import inline_buffer, jobs, outbox
from judgecore.store.queues.jobs import Job
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.sums import verdict_totals
from judgecore.verdict import Verdict
from worker.alerts.alerting import raise_alert, resolve_alert

SET_ASIDE_ALERT = "traces_set_aside"


class JobResult(NamedTuple):
    """`job` is as it should now be stored, or has the state `done`. `words` are for the search index."""

    job: Job
    verdict: Verdict | None = None
    words: set[str] | None = None


def store_job_results(
    connection: Connection, settings: Settings, owner: str, results: Sequence[JobResult], now: float
) -> set[int]:
    """Returns the ids of the jobs that were still `owner`'s. The results of the others are dropped."""
    held = jobs.lock_held(connection, [job.id for job, *_ in results], owner)
    results = [result for result in results if result.job.id in held]
    in_line = inline_buffer.lock(connection, {job.trace_id for job, *_ in results}) if settings.inline_sinks else set()
    jobs.remove(connection, [job.id for job, *_ in results if job.state == "done"])
    jobs.save(connection, [job for job, *_ in results if job.state == "running"], "escalated")
    stopped = [job for job, *_ in results if job.state in ("waiting", "set_aside")]
    jobs.save(connection, stopped, "state", "due_at", "tries", "error")
    words = {result.job.trace_id: result.words for result in results if result.words is not None}
    stored = verdicts.save(connection, [result.verdict for result in results if result.verdict], words=words)
    verdict_totals.add(connection, stored)
    wanted = {(job.trace_id, job.rubric) for job, *_ in results if job.export}
    current = (each for each in stored if each.status != "pending" and not each.replaced)
    finished = [each for each in current if (each.subject_id, each.rubric) in wanted]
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
    _drop_outdated_scores(connection, settings, finished)
    # In-line mode holds spans by trace id, so under its subject id a conversation's verdict is always a child span.
    items = [outbox.OutboxItem(orjson.dumps(verdict), verdict.subject_id) for verdict in finished]
    inline = {outbox.queue_name("export", sink.name) for sink in settings.inline_sinks}
    others = [name for sink in settings.export if (name := outbox.queue_name("export", sink.name)) not in inline]
    outbox.add(connection, others, items, now)
    outbox.add(connection, inline, [item for item in items if item.trace_id not in in_line], now)
    waiting = [
        inline_buffer.InlineItem(trace_id, "verdict", payload) for payload, trace_id in items if trace_id in in_line
    ]
    inline_buffer.add(connection, waiting)


def _drop_outdated_scores(connection: Connection, settings: Settings, finished: list[Verdict]) -> None:
    """A session has one score, which an earlier revision would overwrite if its delivery were retried later."""
    earlier = {
        (replace(each.conversation, revision=revision).subject_id, each.rubric, each.rubric_version)
        for each in finished
        if each.conversation
        for revision in range(1, each.conversation.revision)
    }
    queues = [outbox.queue_name("export", sink.name) for sink in settings.export if not isinstance(sink, OtlpReceiver)]
    if earlier and queues:
        queued = outbox.about(connection, queues, {subject_id for subject_id, *_ in earlier})
        found = zip(queued, read_verdicts(list(queued.values())), strict=True)
        outbox.remove(connection, [item_id for item_id, verdict in found if verdict.identity in earlier])


def requeue(connection: Connection, settings: Settings, set_aside: Sequence[Job], now: float) -> None:
    """Takes back the unscored verdicts that stood in for these jobs, and starts the jobs afresh."""
    for job in set_aside:
        jobs.remove(connection, [job.id])
        verdicts.withdraw(connection, verdicts.Filter([job.trace_id], job.rubric, status="unscored"))
        jobs.add(connection, [job.trace_id], [job.rubric], now, job.export, job.batch)
    if not jobs.count_set_aside(connection):
        resolve_alert(connection, settings, SET_ASIDE_ALERT, now)
