"""`backfill`: shows the cost, asks, and waits for the verdicts."""

import sys
from dataclasses import replace
from typing import NamedTuple

from exporters.own_port import refuse_own_port
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues.backfill import unjudged_ids
from rubrics.loader import find_rubric, load_rubrics
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check, refuse_unreachable
from tracejudge.commands.judge_files import export_now, verdicts_of
from tracejudge.output.terminal import complain, dollars, progress
from tracejudge.output.verdicts import print_verdicts
from worker.backfill import BackfillPlan, plan_backfill, queue_backfill
from worker.queue.foreground import judge_now


class BackfillOptions(NamedTuple):
    rubric: str
    since: float | None = None
    until: float | None = None
    export: bool = False
    batch: bool = True
    agreed: bool = False


def run_backfill(settings: Settings, request: BackfillOptions, as_json: bool) -> bool:
    """Returns whether every trace got its verdict and, if asked for, every sink took it."""
    # The request says whether to use batches, whatever the rubric does on live traffic.
    rubric = replace(find_rubric(request.rubric, settings), urgent=True)
    _refuse_if_unready(settings, rubric, request)
    batch = request.batch and not rubric.check
    database = Database.open(settings)

    def unjudged() -> list[str]:
        with database.read() as connection:
            return unjudged_ids(connection, rubric.name, rubric.version, request.since, request.until)

    candidates = unjudged()
    with progress("Working out the cost", len(candidates)) as advance:
        plan = plan_backfill(database, settings.judges, rubric, candidates, batch, advance)
    skipped = f" It does not apply to {plan.skipped:,} others." if plan.skipped else ""
    complain(f"{len(plan.trace_ids):,} stored traces lack a verdict of {rubric.name} {rubric.version}.{skipped}")
    if not plan.trace_ids:
        return True
    complain(_cost(plan, settings, rubric, batch))
    if not (request.agreed or _agrees()):
        complain("Nothing was judged.")
        return True
    queue_backfill(database, rubric, plan, request.export, batch)
    with progress("Judging", len(plan.trace_ids)) as advance:
        judge_now(database, settings, {rubric.name: rubric}, plan.trace_ids, advance)
    exported = not request.export or export_now(database, settings)
    print_verdicts(verdicts_of(database, {rubric.name: rubric}, plan.trace_ids), as_json)
    if left := set(plan.trace_ids).intersection(unjudged()):
        complain(f"{len(left):,} traces still have no verdict. Run this again, and see `tracejudge retry --list`.")
    return exported and not left


def _refuse_if_unready(settings: Settings, rubric: Rubric, request: BackfillOptions) -> None:
    if load_rubrics(settings).get(rubric.name, rubric).version != rubric.version:
        raise UserError(
            f"Another rubric called {rubric.name} is in use, and the two would take each other's work. "
            f"Give {request.rubric} another `name`, or put it in the other's place under `rubrics`."
        )
    refuse_unreachable(rubric, settings)
    refuse_broken_check(rubric)
    if settings.judges.missing and not rubric.check:
        raise UserError(settings.judges.missing)
    if request.export:
        if not settings.export:
            raise UserError("--export has nowhere to send verdicts. Add a target under `export`.")
        refuse_own_port(settings)


def _cost(plan: BackfillPlan, settings: Settings, rubric: Rubric, batch: bool) -> str:
    if rubric.check:
        return "It is a code check, which costs nothing."
    rule, cap = settings.judges.escalate, settings.budget.usd_per_day
    share = rule.bottom_share + (1 - rule.bottom_share) * rule.audit_share
    lines = []
    if plan.cost(1) or not plan.unpriced:
        tiers = f" with {share:.0%} escalated, or {dollars(plan.cost(1))} if all are" if plan.usd["strong"] else ""
        lines.append(f"That costs about {dollars(plan.cost(share))}{tiers}.")
    if plan.unpriced:
        lines.append(f"The cost of {', '.join(sorted(plan.unpriced))} is not known; set the judge's `price` to see it.")
    if plan.cost(share) > cap:
        lines.append(f"The daily budget of {dollars(cap)}, which live traffic shares, spreads it over several days.")
    if batch:
        lines.append("Batch APIs halve the price and can take 24 hours a tier. It is safe to stop and run this again.")
    return "\n".join(lines)


def _agrees() -> bool:
    complain("Go ahead? [y/N]")
    if not (answer := sys.stdin.readline()):
        raise UserError("Nobody is there to answer. Add --yes to go ahead without being asked.")
    return answer.strip().lower() in ("y", "yes")
