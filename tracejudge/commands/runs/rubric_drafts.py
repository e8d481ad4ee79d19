"""Runs `rubrics try` and `rubrics tune`: shows the price, asks, and prints the result."""

import difflib
import time
from pathlib import Path

from judgecore.errors import UserError
from judgecore.store.database import Database
from rubrics.config import Config
from rubrics.validation import refuse_broken_check, refuse_unusable
from tracejudge.commands.options import agrees_to_spend
from tracejudge.output.evals.drafts import print_price, print_spent, print_trial, print_tuning
from tracejudge.output.terminal import complain, print_json, progress
from worker.budget.reservations import usable_share
from worker.budget.spending import spending_today
from worker.evals.drafts.subjects import RunPrice, SubjectJudge, labelled_subjects
from worker.evals.drafts.trial import newest_subjects, try_draft
from worker.evals.drafts.tuning import Tuner


def run_try(config: Config, file: str, against: str | None, last: int, agreed: bool, as_json: bool) -> None:
    draft, settings = config.find_rubric(file), config.settings
    live = config.find_rubric(against) if against else config.rubrics.get(draft.name)
    refuse_unusable(draft, settings)
    refuse_broken_check(draft)
    if live and live.scope != draft.scope:
        raise UserError(
            f"The draft judges {draft.scope}s and {live.name} judges {live.scope}s, so they cannot be compared. "
            "Give the draft the same `scope`, or another `name`."
        )
    if settings.judges.missing and not all(rubric.check for rubric in (draft, live) if rubric):
        raise UserError(settings.judges.missing)
    judge = SubjectJudge(settings, Database.open(settings), progress)
    with judge.database.read() as connection:
        newest = newest_subjects(connection, draft, live, last)
        labelled = [each for each in labelled_subjects(connection, live) if each.is_judged_by(draft)] if live else []
    if not (subjects := list({each.id: each for each in newest + labelled}.values())):
        raise UserError(
            f"No stored {draft.scope} was found that {draft.name} applies to. Send traffic to `tracejudge serve`, or "
            "run `tracejudge judge FILE`, and check the draft's `needs` and `applies_to`."
        )
    older = len(subjects) - len(newest)
    included = f", including {older:,} older ones that have a label" if older else ""
    complain(f"The draft will judge {len(subjects):,} stored {draft.scope}s{included}.")
    if not live:
        complain(f"No rubric called {draft.name} is in use. To compare verdicts and labels, name one with --against.")
    price = judge.price(draft, subjects) + (judge.price_live(live, subjects) if live else RunPrice())
    if not _goes_ahead(judge, price, agreed):
        return
    try:
        trial = try_draft(judge, draft, live, subjects)
    finally:
        print_spent(judge.spent_usd)
    if as_json:
        print_json([trial.record() | _costs(judge, price)])
    else:
        print_trial(trial)


def run_tune(config: Config, name: str, out: Path | None, agreed: bool, as_json: bool) -> None:
    live = config.find_rubric(name)
    out = out or Path(f"{live.name}.tuned.yaml")
    if out.exists() or not out.parent.is_dir():
        problem = "is already there, and is never replaced" if out.exists() else "is in a folder that does not exist"
        raise UserError(f"{out} {problem}. Name another file with --out.")
    judge = SubjectJudge(config.settings, Database.open(config.settings), progress)
    with judge.database.read() as connection:
        labelled = labelled_subjects(connection, live)
    tuner = Tuner(judge, live, labelled)
    complain(f"{tuner.proposer.name} will propose guidance from {len(tuner.subjects):,} labels, which is then tested.")
    if not _goes_ahead(judge, price := tuner.price(), agreed):
        return
    try:
        tuning = tuner.run()
    finally:
        print_spent(judge.spent_usd)
    diff = None
    if tuned := tuning.tuned:
        texts = tuned.original.splitlines(), tuned.text.splitlines()
        diff = "\n".join(difflib.unified_diff(*texts, live.file.name, str(out), n=1, lineterm=""))
        try:
            with out.open("x", encoding="utf-8") as file:
                file.write(tuned.text)
        except OSError as error:
            raise UserError(f"Cannot create {out}: {error.strerror}. The change would have been:\n{diff}") from None
    if as_json:
        written = {"rubric": live.name, "file": tuned and str(out), "diff": diff}
        print_json([written | tuning.record() | _costs(judge, price)])
    else:
        print_tuning(tuning, live.name, config.rubrics, out, diff)


def _goes_ahead(judge: SubjectJudge, price: RunPrice, agreed: bool) -> bool:
    budget, today = judge.settings.budget, spending_today(judge.database, time.time())
    print_price(price, max(budget.usd_per_day * usable_share(budget, "cheap") - today.usd - today.held_usd, 0))
    return agreed or price == RunPrice() or agrees_to_spend()


def _costs(judge: SubjectJudge, price: RunPrice) -> dict[str, float | None]:
    return {"estimated_usd": None if price.unpriced_models else price.likely_usd, "spent_usd": judge.spent_usd}
