"""Prints the prices and results of `rubrics try` and `rubrics tune`."""

from collections.abc import Iterable
from pathlib import Path

from judgecore.verdict import Judgment
from tracejudge.output.terminal import complain, dollars, heading, print_table, say, shorten
from worker.evals.drafts.label_agreement import AgreementChange
from worker.evals.drafts.subjects import RunPrice
from worker.evals.drafts.trial import DraftTrial
from worker.evals.drafts.tuning import FEWEST_DISAGREEMENTS, Tuning

_MOST_SHOWN = 20
_LONGEST_REASON = 400


def print_price(price: RunPrice, left_today: float) -> None:
    if price.most_usd or not price.unpriced_models:
        most = f", or {dollars(price.most_usd)} if every verdict is escalated" * (price.most_usd > price.likely_usd)
        complain(f"That costs about {dollars(price.likely_usd)}{most}. A verdict that is still cached is free.")
    if unpriced := ", ".join(sorted(price.unpriced_models)):
        complain(f"The cost of {unpriced} is not known; set the judge's `price` to see it.")
    if price.likely_usd > left_today:
        complain(
            f"Only {dollars(left_today)} of today's budget is left, and live traffic shares it. The run stops when "
            "that is spent, so raise `budget.usd_per_day` first."
        )


def print_spent(usd: float | None) -> None:
    complain("What was spent is not known, since a model has no price." if usd is None else f"Spent {dollars(usd)}.")


def print_trial(trial: DraftTrial) -> None:
    draft, live, flips = trial.draft, trial.live, trial.flips
    shown = flips if live else sorted(trial.subjects, key=lambda each: each.after.score or 0)
    for each in shown[:_MOST_SHOWN]:
        heading(each.id + (f"  (people said {each.label})" if each.label else ""))
        if each.before:
            say(f"  live   {_verdict(each.before)}")
        say(f"  draft  {_verdict(each.after)}")
    if len(shown) > _MOST_SHOWN:
        say(f"\n--json also lists the other {len(shown) - _MOST_SHOWN:,}.")
    counts = ", ".join(f"{count:,} {label}" for label, count in trial.counts.most_common())
    say(f"\nThe draft judged {len(trial.subjects):,} {draft.scope}s: {counts}. No verdict was stored.")
    if error := next((each.after.error for each in trial.subjects if each.after.error), None):
        say(f"The first that is unscored has this error: {shorten(error, _LONGEST_REASON)}")
    if not live:
        return
    if flips:
        reading = "a judge's own noise could give that split" if trial.p_value > 0.05 else "too one-sided for noise"
        say(
            f"Verdicts that flip from {live.name} {live.version}: {len(flips):,}. The draft is stricter on "
            f"{trial.stricter:,} and milder on {len(flips) - trial.stricter:,}: {reading} (p = {trial.p_value:.2g})."
        )
    else:
        say(f"No verdict flips from {live.name} {live.version}.")
    if not (agreement := trial.agreement):
        say("None of them has a label. Label some in the console to see which rubric agrees better with people.")
        return
    _print_agreement(agreement, "labels", "Draft")
    if agreement.is_gain:
        say("The draft agrees better. If it was written from these same labels, expect less on new traffic.")
    else:
        say("The draft agrees worse." if agreement.change.high < 0 else "These labels show no gain beyond chance.")


def _verdict(judgment: Judgment) -> str:
    return f"{judgment.label or 'unscored'}: {shorten(judgment.reasoning or judgment.error, _LONGEST_REASON)}"


def _print_agreement(agreement: AgreementChange, labels: str, changed: str) -> None:
    say()
    print_table(
        ["Rubric", "Errors", "Agreement", "Kappa"],
        (
            [name, side.errors, f"{side.agreed:.1%}", side.kappa and "{:z.2f} ({:z.2f} to {:z.2f})".format(*side.kappa)]
            for name, side in (("Live", agreement.before), (changed, agreement.after))
        ),
        title=f"On {agreement.n:,} {labels}",
    )
    value, low, high = (100 * each for each in agreement.change)
    say(
        f"\nErrors fixed: {agreement.fixed:,}. New errors: {agreement.broken:,}. Agreement changes by {value:+z.1f} "
        f"points (95% interval {low:+z.1f} to {high:+z.1f}). Agreement and kappa are weighted to stand for all traffic."
    )
    if agreement.hand_picked:
        say(f"People chose {agreement.hand_picked:,} of these cases, so the figures may not hold for other traffic.")
    if agreement.left_out:
        say(f"Left out, since they were picked by hand and not drawn by the queue: {agreement.left_out:,}.")


def print_tuning(tuning: Tuning, name: str, in_use: Iterable[str], out: Path, diff: str | None) -> None:
    if not tuning.held_out:
        say(
            f"No gain can be shown: the judge disagrees with {tuning.disagreements} of {tuning.labels:,} labels, and "
            f"tuning needs {FEWEST_DISAGREEMENTS} disagreements. No file was written."
        )
        return
    if dropped := sum(each.proposal.dropped for each in tuning.tested):
        say(f"Proposed lines that were left out, for copying a trace or being empty or too long: {dropped}.")
    if not (lines := tuning.tested[0].proposal.lines):
        say(
            f"No gain: the model proposed no usable guidance for the {tuning.disagreements:,} disagreements. No file "
            "was written. Notes that say why a label was given help it most."
        )
        return
    say(diff or "\n".join(["This guidance was tried, and is not recommended:", *lines]))
    _print_agreement(tuning.held_out, "held-out labels", "Tuned")
    say("Guidance was proposed from each half of the labels, and tested on the other half.")
    if diff:
        say(
            f"\nThat is a gain. Wrote the better of the two proposals to {out}, and changed nothing that is live. "
            f"Read it, and to accept it put that file in the place of {name} under `rubrics`, and restart `serve`."
        )
        if others := [each for each in in_use if each != name]:
            say(f"Only the rubrics in that list are used, so it must also have the others: {', '.join(others)}.")
    else:
        say("\nNo gain beyond chance was found, so no file was written. More labels and notes may show one.")
