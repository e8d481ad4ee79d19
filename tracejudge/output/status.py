"""`status`, for people and for scripts."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from judgecore.alert import timestamp
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.trace import Skip
from tracejudge.output.terminal import dollars, print_table, say
from tracejudge.queries.status import PipelineStatus

if TYPE_CHECKING:
    from sampler.pull import PullState


def status_record(status: PipelineStatus, pulls: "list[PullState]", database: Database) -> dict[str, Any]:
    return asdict(status) | {
        "judging": status.judging._asdict(),
        "delivering": {queue: left._asdict() for queue, left in status.delivering.items()},
        "queues_without_sink": {queue: left._asdict() for queue, left in status.queues_without_sink.items()},
        "judges_in_trouble": [trouble._asdict() for trouble in status.judges_in_trouble],
        "stalls": [stall._asdict() for stall in status.stalls],
        "pull": [pull._asdict() for pull in pulls],
        "notes": list(_notes(status, pulls, database)),
    }


def print_status(status: PipelineStatus, pulls: "list[PullState]", database: Database, settings: Settings) -> None:
    rows = [("Traces received", f"{status.traces_received:,}", "")]
    rows += [(f"  {name}", f"{n.traces:,}", f"{n.sampled:,} sampled") for name, n in sorted(status.strata.items())]
    rows += [("  nothing to judge", f"{n:,}", reason) for reason, n in sorted(status.nothing_to_judge.items())]
    rows += [("Verdicts", f"{status.verdicts:,}", f"{status.unscored:,} unscored")]
    rows += [("Pending", f"{status.pending:,}", "")]
    stages = {"waiting for more spans": status.undecided, "to judge": status.judging.jobs, "held": status.held_in_line}
    stages |= {queue: left.items for queue, left in status.delivering.items()}
    rows += [(f"  {stage}", f"{count:,}", "") for stage, count in stages.items() if count]
    rows += [(f"Jobs of {name}", f"{n:,}", "not configured") for name, n in status.jobs_without_rubric.items()]
    rows += [("Spent today (UTC)", dollars(status.spent_today_usd), f"of {dollars(settings.budget.usd_per_day)}")]
    if status.held_today_usd:
        rows += [
            ("Held today", dollars(status.held_today_usd), "for calls in flight or cut off; counts towards the cap")
        ]
    rows += [("Workers running", str(status.workers), "")]
    rows += [(f"Pulled from {pull.name}", "", f"up to {timestamp(pull.cursor_at)}") for pull in pulls if pull.cursor_at]
    print_table(("", "count", ""), rows)
    for note in _notes(status, pulls, database):
        say(f"\n{note}")


def _notes(status: PipelineStatus, pulls: "list[PullState]", database: Database) -> Iterator[str]:
    yield from (f"{stall.title}. {stall.detail}" for stall in status.stalls)
    if not status.traces_received and not status.workers:
        yield f"Nothing has arrived in {database}. Start `tracejudge serve`, or run this in the folder where it runs."
    if status.missing_judge:
        yield status.missing_judge
    if status.unpriced_notice:
        yield status.unpriced_notice
    if silent := status.nothing_to_judge.get(Skip.NO_CONTENT):
        yield f"{silent:,} traces could not be judged. For each, {status.no_content_explanation}."
    if status.pending and not status.workers:
        yield "Work is pending and no worker is running. Start `tracejudge serve`."
    yield from (trouble.detail for trouble in status.judges_in_trouble)
    if status.judging.error and not status.judges_in_trouble:
        yield f"Some verdicts are delayed: {status.judging.error}"
    yield from (f"{queue}: {left.error}" for queue, left in status.delivering.items() if left.error)
    yield from (f"{queue}: {left.items:,} items. {left.error}" for queue, left in status.queues_without_sink.items())
    yield from (f"pull.{pull.name}: {pull.error}" for pull in pulls if pull.error)
    yield from (f"pull.{pull.name} left out {pull.skipped:,}: {pull.last_skipped}" for pull in pulls if pull.skipped)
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
