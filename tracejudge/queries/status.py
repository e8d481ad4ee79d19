"""Counts the traces that have arrived and the work that is pending, and notes what needs attention."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from exporters.delivery.orphaned_queues import queues_without_sink
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, conversations, unread_keys
from judgecore.store.ingest.counts import traffic
from judgecore.store.queues import inline_buffer, jobs, outbox, workers
from judgecore.store.verdicts import rated, verdicts
from judgecore.times import WEEK
from judgecore.trace import Skip
from judgecore.wording import counted
from rubrics.config import Config
from tracejudge.queries.first_traces import first_traces_notice
from tracejudge.queries.stalls import Stall, find_stalls, pull_progress
from worker.budget.spending import JudgeProblem, judge_problems, spending_today, unpriced_notice
from worker.budget.thinning import ServiceThinning, thinned_services

if TYPE_CHECKING:
    from sampler.pull import PullState


@dataclass(frozen=True)
class PipelineStatus:
    """`pending` is 0 once every trace is decided, judged and exported. `notes` says what needs attention.

    Conversations that may still get more turns are in `conversations_waiting`, and are not yet `pending`.
    `feedback` counts that of the last week. `thinned` is keyed by service, with "" for those without a budget share.
    """

    traces_received: int
    traces_sampled: int
    verdicts: int
    unscored: int
    pending: int
    undecided: int
    conversations_waiting: int
    conversation_strata: dict[str, traffic.Count]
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
    thinned: dict[str, ServiceThinning]
    pull: "list[PullState]"
    feedback: rated.FeedbackCounts
    first_traces_notice: str | None
    notes: list[str] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        return asdict(self) | {
            "judging": self.judging._asdict(),
            "delivering": {queue: left._asdict() for queue, left in self.delivering.items()},
            "queues_without_sink": {queue: left._asdict() for queue, left in self.queues_without_sink.items()},
            "judges_in_trouble": [trouble._asdict() for trouble in self.judges_in_trouble],
            "feedback": self.feedback._asdict(),
            "thinned": [{"service": name or None, **each._asdict()} for name, each in self.thinned.items()],
            "stalls": [stall._asdict() for stall in self.stalls],
            "pull": [pull._asdict() for pull in self.pull],
        }


def pipeline_status(database: Database, config: Config, now: float) -> PipelineStatus:
    settings, rubrics = config.settings, config.rubrics
    stalls = find_stalls(database, settings, rubrics, now)
    today = spending_today(database, now)
    with database.snapshot() as connection:
        pulls = pull_progress(connection, settings)
        undecided = sum(pull.waiting for pull in pulls) + buffer.undecided(connection)
        idle_conversations = conversations.count_due(connection, now)
        known = jobs.with_those_of_workers(connection, rubrics, now)
        judging = jobs.backlog(connection, known)
        held = inline_buffer.count(connection)
        without_sink = queues_without_sink(connection, settings)
        delivering = {name: left for name, left in outbox.backlog(connection).items() if name not in without_sink}
        totals = {key: count for key, count in traffic.totals(connection).items() if count.traces}
        by_status = Counter(verdicts.count(connection))
        status = PipelineStatus(
            traces_received=sum(count.traces for count in totals.values()) + buffer.never_decided(connection),
            traces_sampled=sum(count.sampled for count in totals.values()),
            verdicts=by_status["scored"] + by_status["unscored"],
            unscored=by_status["unscored"],
            pending=undecided
            + idle_conversations
            + judging.jobs
            + held
            + sum(left.items for left in delivering.values()),
            undecided=undecided,
            conversations_waiting=conversations.count_due(connection, math.inf),
            conversation_strata={
                name: n for (_, name), n in traffic.totals(connection, 0, "conversation").items() if n.traces
            },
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
            judges_in_trouble=judge_problems(database, now),
            spent_today_usd=today.usd,
            held_today_usd=today.held_usd,
            unpriced_notice=unpriced_notice(settings),
            thinned=thinned_services(connection, settings, now),
            pull=pulls,
            feedback=rated.counts(connection, now - WEEK),
            first_traces_notice=first_traces_notice(connection, settings.sampling),
        )
    return replace(status, notes=list(_notes(status, database, settings)))


def _notes(status: PipelineStatus, database: Database, settings: Settings) -> Iterator[str]:
    yield from (f"{stall.title}. {stall.detail}" for stall in status.stalls)
    if not status.traces_received and not status.workers:
        yield f"Nothing has arrived in {database}. Start `tracejudge serve`, or run this in the folder where it runs."
    if status.missing_judge:
        yield status.missing_judge
    if status.unpriced_notice:
        yield status.unpriced_notice
    for service, (failed_tools, others, cause) in status.thinned.items():
        rest = " of services without a share of the budget" if settings.budget.service_shares else ""
        yield (
            f"Traces{f' of {service}' if service else rest} are sampled at {others * 100:.3g}% of their usual rate, "
            f"and those with a failed tool call at {failed_tools * 100:.3g}%, because {cause}."
        )
    if silent := status.nothing_to_judge.get(Skip.NO_CONTENT):
        yield f"{silent:,} traces could not be judged. For each, {status.no_content_explanation}."
    if status.pending and not status.workers:
        yield "Work is pending and no worker is running. Start `tracejudge serve`."
    yield from (trouble.detail for trouble in status.judges_in_trouble)
    if status.judging.error and not status.judges_in_trouble:
        yield f"Some verdicts are delayed: {status.judging.error}"
    yield from (f"{queue}: {left.error}" for queue, left in status.delivering.items() if left.error)
    yield from (f"{queue}: {left.items:,} items. {left.error}" for queue, left in status.queues_without_sink.items())
    yield from (f"pull.{pull.name}: {pull.error}" for pull in status.pull if pull.error)
    yield from (
        f"pull.{pull.name} left out {pull.skipped:,}: {pull.last_skipped}" for pull in status.pull if pull.skipped
    )
    for name, count in status.jobs_without_rubric.items():
        yield (
            f"{count:,} jobs wait for the rubric {name}, or a version of it, that is no longer configured. Put it back "
            "under `rubrics` to have them judged. Otherwise they are deleted when their transcripts reach "
            "`privacy.transcript_days`."
        )
    if status.set_aside:
        yield f"{status.set_aside:,} jobs were set aside after repeated failures. See `tracejudge retry --list`."
    if status.late_failures:
        yield f"{status.late_failures:,} failed tool calls came too late to count. Raise `sampling.grace_seconds`."
    if status.feedback.too_late:
        yield (
            f"In the last week, {counted(status.feedback.too_late, 'thumbs-down')} came after the trace's spans "
            "were deleted. To hold spans for longer, raise `sampling.grace_seconds`, or for the turns of a "
            "conversation `sampling.conversation_idle_seconds`."
        )
    if status.late_spans:
        yield (
            f"{status.late_spans:,} spans arrived after their trace was decided, and were not judged. "
            "Start a new trace for each request, or raise `sampling.quiet_seconds`."
        )
    if status.decided_early:
        yield (
            f"{status.decided_early:,} traces were decided early because the buffer was nearly full. "
            "Raise `listen.max_buffer_mb`."
        )


def _no_content(connection: Connection, now: float) -> str:
    # This module imports the reader of every instrumentation, which would slow the start of `status`.
    from sampler.reading.spans.unknown_keys import no_content_explanation

    return no_content_explanation(unread_keys.seen_since(connection, now - WEEK))


def missing_judge(connection: Connection, settings: Settings, now: float) -> str | None:
    """Says why no judge can be called, if so. Running workers decide this, as their keys may not be this shell's."""
    if workers.capacity(connection, now):
        return None
    if workers.alive(connection, now) and not settings.judges.missing:
        return "`tracejudge serve` was started without a judge. Start it again with this shell's key and settings."
    return settings.judges.missing
