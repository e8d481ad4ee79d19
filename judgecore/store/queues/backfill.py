"""Finds stored samples that a rubric's current version has not judged."""

from dataclasses import replace

from sqlalchemy import Connection, exists, select, update

from judgecore.store.ingest.samples import present, samples
from judgecore.store.queues.jobs import Rubrics, jobs
from judgecore.store.queues.rejudging import rejudging
from judgecore.store.verdicts.verdicts import verdicts
from judgecore.trace import Sample, Scope


def unjudged_ids(
    connection: Connection, rubric: str, version: str, since: float | None, until: float | None, scope: Scope = "trace"
) -> list[str]:
    """Returns ids, newest first. Pending verdicts, and those weighted for rejudging, count as not judged."""
    judged = exists().where(
        verdicts.c.trace_id == samples.c.trace_id,
        verdicts.c.rubric == rubric,
        verdicts.c.rubric_version == version,
        verdicts.c.status != "pending",
    )
    stands_for_others = exists().where(
        rejudging.c.trace_id == samples.c.trace_id,
        rejudging.c.rubric == rubric,
        rejudging.c.rubric_version == version,
        rejudging.c.done,
    )
    query = select(samples.c.trace_id).where(samples.c.scope == scope, ~judged | stands_for_others)
    if since is not None:
        query = query.where(samples.c.traced_at >= since)
    if until is not None:
        query = query.where(samples.c.traced_at < until)
    return list(connection.scalars(query.order_by(samples.c.traced_at.desc())))


def is_outdated(connection: Connection, sample: Sample) -> bool:
    """Returns whether this is a conversation that has resumed, so that only a later revision is worth judging."""
    if not (conversation := sample.conversation):
        return False
    return bool(present(connection, [replace(conversation, revision=conversation.revision + 1).subject_id]))


def repin(connection: Connection, rubrics: Rubrics) -> None:
    """Moves a backfill's waiting jobs to the rubric versions of a worker that is starting, which are the newest."""
    for name, rubric in rubrics.items():
        outdated = update(jobs).where(jobs.c.rubric == name, jobs.c.version != rubric.version)
        connection.execute(outdated.values(version=rubric.version))
