"""Prints the tables of `status` and `alerts list`."""

from collections.abc import Iterable

from judgecore.alert import Alert
from judgecore.times import timestamp
from tracejudge.output.terminal import dollars, print_table, say
from tracejudge.queries.status import PipelineStatus


def print_status(status: PipelineStatus, usd_per_day: float) -> None:
    of_traces, of_conversations = (
        [(f"  {name}", f"{n.traces:,}", f"{n.sampled:,} sampled") for name, n in sorted(strata.items())]
        for strata in (status.strata, status.conversation_strata)
    )
    rows = [("Traces received", f"{status.traces_received:,}", ""), *of_traces]
    rows += [("  nothing to judge", f"{n:,}", reason) for reason, n in sorted(status.nothing_to_judge.items())]
    if status.conversation_strata or status.conversations_waiting:
        decided = sum(count.traces for count in status.conversation_strata.values())
        rows += [("Conversations", f"{decided:,}", f"{status.conversations_waiting:,} waiting for more turns")]
        rows += of_conversations
    rows += [("Verdicts", f"{status.verdicts:,}", f"{status.unscored:,} unscored")]
    if given := status.feedback.up + status.feedback.down:
        kinds = f"{status.feedback.down:,} thumbs-down, {status.feedback.unknown:,} with an unknown id"
        rows += [("Feedback, last week", f"{given:,}", kinds)]
    rows += [("Pending", f"{status.pending:,}", "")]
    stages = {"waiting for more spans": status.undecided, "to judge": status.judging.jobs, "held": status.held_in_line}
    stages |= {queue: left.items for queue, left in status.delivering.items()}
    rows += [(f"  {stage}", f"{count:,}", "") for stage, count in stages.items() if count]
    rows += [(f"Jobs of {name}", f"{n:,}", "not configured") for name, n in status.jobs_without_rubric.items()]
    rows += [("Spent today (UTC)", dollars(status.spent_today_usd), f"of {dollars(usd_per_day)}")]
    if status.held_today_usd:
        rows += [("Held today", dollars(status.held_today_usd), "for unfinished calls; counts towards the budget")]
    rows += [("Workers running", str(status.workers), "")]
    rows += [
        (f"Pulled from {pull.name}", "", f"up to {timestamp(pull.cursor_at)}") for pull in status.pull if pull.cursor_at
    ]
    print_table(("", "count", ""), rows)
    for note in filter(None, [*status.notes, status.first_traces_notice]):
        say(f"\n{note}")


def print_alerts(alerts: Iterable[Alert]) -> None:
    rows = [
        (each.id, each.ending or "open", timestamp(each.started_at), f"{each.title}\n{each.detail}") for each in alerts
    ]
    print_table(("id", "state", "started", "alert"), rows)
