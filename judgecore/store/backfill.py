"""Finds stored samples that a rubric's current version has not judged."""

from sqlalchemy import Connection, exists, select

from judgecore.store.samples import samples
from judgecore.store.verdicts import verdicts


def unjudged_ids(
    connection: Connection, rubric: str, version: str, since: float | None, until: float | None
) -> list[str]:
    """Newest trace first. A pending verdict does not count as one."""
    judged = exists().where(
        verdicts.c.trace_id == samples.c.trace_id,
        verdicts.c.rubric == rubric,
        verdicts.c.rubric_version == version,
        verdicts.c.status != "pending",
    )
    query = select(samples.c.trace_id).where(~judged).order_by(samples.c.traced_at.desc())
    if since is not None:
        query = query.where(samples.c.traced_at >= since)
    if until is not None:
        query = query.where(samples.c.traced_at < until)
    return list(connection.scalars(query))
