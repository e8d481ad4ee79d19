"""How much has arrived, and how much is still on its way through."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import Connection

from exporters.delivery.orphaned_queues import queues_without_sink
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, pulled, traffic, unread_keys
from judgecore.store.queues import inline_buffer, jobs, outbox, workers
from judgecore.store.verdicts import verdicts
from judgecore.times import WEEK
from judgecore.trace import Skip
from rubrics.config import Config
from tracejudge.queries.stalls import Stall, find_stalls
from worker.budget.spending import JudgeProblem, judges_in_trouble, spending_today, unpriced_notice


@dataclass(frozen=True)
class PipelineStatus:
    """`pending` is 0 once every trace is decided, judged and exported."""

    traces_received: int
    traces_sampled: int
    verdicts: int
    unscored: int
    pending: int
    undecided: int
    judging: jobs.JobBacklog
    jobs_without_rubric: dict[str, int]
    held_in_line: int
    delivering: dict[str, outbox.OutboxBacklog]
    queues_without_sink: dict[str, outbox.OutboxBacklog]
    strata: dict[str, traffic.Count]
    nothing_to_judge: dict[str, int]
    no_content_explanation: str | None
    late_failures: int
    late_spans: int
    decided_early: int
    stalls: list[Stall]
    set_aside: int
    workers: int
    missing_judge: str | None
    judges_in_trouble: list[JudgeProblem]
    spent_today_usd: float
    held_today_usd: float
    unpriced_notice: str | None


def pipeline_status(database: Database, config: Config, now: float) -> PipelineStatus:
    settings, rubrics = config.settings, config.rubrics
    stalls = find_stalls(database, settings, rubrics, now)
    today = spending_today(database, now)
    with database.snapshot() as connection:
        in_backends = sum(pulled.waiting(connection, source.name) for source in settings.pull)
        undecided = in_backends + buffer.undecided(connection)
        known = jobs.with_those_of_workers(connection, rubrics, now)
        judging = jobs.backlog(connection, known)
        held = inline_buffer.count(connection)
        without_sink = queues_without_sink(connection, settings)
        delivering = {name: left for name, left in outbox.backlog(connection).items() if name not in without_sink}
        totals = {key: count for key, count in traffic.totals(connection).items() if count.traces}
        by_status = Counter(verdicts.count(connection))
        return PipelineStatus(
            traces_received=sum(count.traces for count in totals.values()) + buffer.never_decided(connection),
            traces_sampled=sum(count.sampled for count in totals.values()),
            verdicts=by_status["scored"] + by_status["unscored"],
            unscored=by_status["unscored"],
            pending=undecided + judging.jobs + held + sum(left.items for left in delivering.values()),
            undecided=undecided,
            judging=judging,
            jobs_without_rubric=jobs.count_without_rubric(connection, known),
            held_in_line=held,
            delivering=delivering,
            queues_without_sink=without_sink,
            strata={stratum: count for (skip, stratum), count in totals.items() if not skip},
            nothing_to_judge={skip: count.traces for (skip, _), count in totals.items() if skip},
            no_content_explanation=_no_content(connection, now) if (Skip.NO_CONTENT, "") in totals else None,
            late_failures=state.get(connection, state.LATE_FAILURES) or 0,
            late_spans=state.get(connection, state.LATE_SPANS) or 0,
            decided_early=state.get(connection, state.DECIDED_EARLY) or 0,
            stalls=stalls,
            set_aside=jobs.count_set_aside(connection),
            workers=workers.alive(connection, now),
            missing_judge=missing_judge(connection, settings, now),
            judges_in_trouble=judges_in_trouble(database, now),
            spent_today_usd=today.usd,
            held_today_usd=today.held_usd,
            unpriced_notice=unpriced_notice(settings),
        )


def _no_content(connection: Connection, now: float) -> str:
    # It brings every dialect with it, which is slow to import.
    from sampler.reading.spans.unknown_keys import no_content_explanation

    return no_content_explanation(unread_keys.seen_since(connection, now - WEEK))


def missing_judge(connection: Connection, settings: Settings, now: float) -> str | None:
    """Goes by the running workers where there are any, since their keys need not be those of this process."""
    if workers.capacity(connection, now):
        return None
    if workers.alive(connection, now) and not settings.judges.missing:
        return "`tracejudge serve` was started without a judge. Start it again with the key and settings that are here."
    return settings.judges.missing
