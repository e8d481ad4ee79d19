"""Prints what judging would cost, for `estimate` and `backfill`."""

from judgecore.settings import Settings
from tracejudge.output.terminal import complain, dollars, print_table, say
from worker.backfill import BackfillPlan
from worker.budget.estimate import Estimate
from worker.budget.thinning import unthinned_share
from worker.failures.allowance import SHARE_OF_BILL


def print_estimate(bill: Estimate, settings: Settings) -> None:
    print_table(
        ["Rubric", "Stratum", "Traces", "Judged", "Escalated", "Cheap", "Strong"],
        (
            [
                *(row.rubric, row.stratum, f"{row.traces:,.0f}", f"{row.judged:,.0f}", f"{row.escalated_share:.0%}"),
                *(dollars(row.cheap_usd), dollars(row.strong_usd)),
            ]
            for row in bill.rows
        ),
        title=f"One day, from {bill.observed_traces:,} traces seen over {_duration(bill.observed_seconds)}",
    )
    if bill.conversation_rubrics:
        say(f"The rows for {', '.join(bill.conversation_rubrics)} count conversations, not traces.")
    budget, usd = settings.budget, sum(row.usd for row in bill.rows)
    say(f"\nAbout {dollars(usd)} a day, against a cap of {dollars(budget.usd_per_day)}.")
    if usd > budget.usd_per_day * unthinned_share(budget):
        say("That does not fit, so the sample would be thinned. Raise `budget.usd_per_day` to judge it all.")
    if usd:
        say(f"Sorting failures into modes adds up to {dollars(usd * SHARE_OF_BILL)} a day.")
    if alone := sum(row.strong_alone_usd for row in bill.rows):
        say(f"The strong judge alone would cost {dollars(alone)}.")
    if unpriced := sum(row.unpriced_calls for row in bill.rows):
        limit = budget.unpriced_calls_per_day
        say(f"Left out: {unpriced:,.0f} calls to models of unknown price, which are capped at {limit:,} a day.")
    if bill.visible_fall:
        say(bill.visible_fall.summary)
    models = ", ".join(judge.model for judge in bill.judges.cheap + bill.judges.strong)
    say(f"Judges: {models}{'' if settings.judges.cheap else ' (the defaults, since none is set up)'}.")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return "less than 2 minutes"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"


def print_backfill_cost(plan: BackfillPlan, cap: float, batch: bool) -> None:
    cost, share = plan.cost, plan.escalated_share
    likely, most = cost.total_usd(share), cost.total_usd(1)
    if most or not cost.unpriced_models:
        tiers = f" with {share:.0%} escalated, or {dollars(most)} if all are" if cost.usd["strong"] else ""
        complain(f"That costs about {dollars(likely)}{tiers}.")
    if unpriced := ", ".join(sorted(cost.unpriced_models)):
        complain(f"The cost of {unpriced} is not known; set the judge's `price` to see it.")
    if likely > cap:
        complain(f"The daily budget of {dollars(cap)}, which live traffic shares, spreads it over several days.")
    if batch:
        complain("Batch APIs halve the price and can take 24 hours a tier. It is safe to stop and run this again.")
