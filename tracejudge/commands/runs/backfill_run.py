"""Runs `backfill`: shows the cost, asks, and waits for the verdicts."""

import time
from dataclasses import replace
from typing import NamedTuple

from exporters.own_port import refuse_own_port
from judgecore.errors import UserError
from judgecore.store.database import Database
from judgecore.store.queues.backfill import unjudged_ids
from rubrics.config import Config
from rubrics.rubric import Rubric
from rubrics.validation import refuse_broken_check, refuse_unusable
from tracejudge.commands.options import agrees_to_spend
from tracejudge.commands.runs.end_of_run import export_now, print_run, sort_failures_now, verdicts_of
from tracejudge.output.costs import print_backfill_cost
from tracejudge.output.terminal import complain, progress
from worker.backfill import plan_backfill, queue_backfill
from worker.judging.evaluator import Evaluator
from worker.queue.foreground import judge_now


class BackfillOptions(NamedTuple):
    rubric: str
    since: float | None = None
    until: float | None = None
    export: bool = False
    batch: bool = True
    agreed: bool = False


def run_backfill(config: Config, request: BackfillOptions, as_json: bool) -> bool:
    """Returns whether every trace got its verdict and, if asked for, every sink took it."""
    # The request says whether to use batches, whatever the rubric does on live traffic.
    rubric = replace(config.find_rubric(request.rubric), urgent=True)
    settings = config.settings
    _refuse_if_unready(config, rubric, request)
    batch = request.batch and not rubric.check
    database = Database.open(settings)

    def unjudged() -> list[str]:
        with database.read() as connection:
            return unjudged_ids(connection, rubric.name, rubric.version, request.since, request.until, rubric.scope)

    candidates = unjudged()
    with progress("Working out the cost", len(candidates)) as advance:
        plan = plan_backfill(database, Evaluator(rubric, settings.judges), candidates, batch, advance)
    skipped = f" It does not apply to {plan.skipped:,} others." if plan.skipped else ""
    complain(
        f"{len(plan.trace_ids):,} stored {rubric.scope}s lack a verdict of {rubric.name} {rubric.version}.{skipped}"
    )
    if not plan.trace_ids:
        return True
    if rubric.check:
        complain("It is a code check, which costs nothing.")
    else:
        print_backfill_cost(plan, settings.budget.usd_per_day, batch)
    if not (request.agreed or agrees_to_spend()):
        return True
    started_at = time.time()
    queue_backfill(database, rubric, plan, request.export, batch)
    with progress("Judging", len(plan.trace_ids)) as advance:
        judge_now(database, settings, {rubric.name: rubric}, plan.trace_ids, advance)
    exported = not request.export or export_now(database, settings)
    sort_failures_now(database, config, rubric)
    print_run(database, config, verdicts_of(database, {rubric.name: rubric}, plan.trace_ids), started_at, as_json)
    if left := set(plan.trace_ids).intersection(unjudged()):
        complain(
            f"{len(left):,} {rubric.scope}s still have no verdict. Run this again, and see `tracejudge retry --list`."
        )
    return exported and not left


def _refuse_if_unready(config: Config, rubric: Rubric, request: BackfillOptions) -> None:
    settings = config.settings
    if config.rubrics.get(rubric.name, rubric).version != rubric.version:
        raise UserError(
            f"Another rubric called {rubric.name} is in use, and the two would take each other's work. "
            f"To see what it would change, run `tracejudge rubrics try {request.rubric}`. To store its verdicts, "
            "give it another `name`, or put it in the other's place under `rubrics`."
        )
    refuse_unusable(rubric, settings)
    refuse_broken_check(rubric)
    if settings.judges.missing and not rubric.check:
        raise UserError(settings.judges.missing)
    if request.export:
        if not settings.export:
            raise UserError("--export has nowhere to send verdicts. Add a target under `export`.")
        refuse_own_port(settings)
