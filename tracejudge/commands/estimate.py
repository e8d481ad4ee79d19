from typing import TYPE_CHECKING, Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, parse_time, time_option
from tracejudge.output.terminal import dollars, print_json, print_table, say

if TYPE_CHECKING:
    from judgecore.settings import Settings
    from worker.budget.estimate import Estimate


def estimate(
    since: Annotated[float | None, time_option("Go by the traffic from this time on; the default is 7d.")] = None,
    traces_per_day: Annotated[
        int | None, typer.Option(min=1, help="Scale the observed traffic to this many traces a day.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Estimate the daily bill from the traffic seen so far. Calls no model."""
    from dataclasses import asdict

    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from worker.budget.estimate import estimate_bill

    settings = load_settings(config)
    bill = estimate_bill(
        Database.open(settings), settings, parse_time("7d") if since is None else since, traces_per_day
    )
    if as_json:
        print_json(asdict(row) | {"usd": row.usd} for row in bill.rows)
    else:
        _show(bill, settings)


def _show(bill: "Estimate", settings: "Settings") -> None:
    from worker.budget.thinning import unthinned_share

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
    budget, usd = settings.budget, sum(row.usd for row in bill.rows)
    say(f"\nAbout {dollars(usd)} a day, against a cap of {dollars(budget.usd_per_day)}.")
    if usd > budget.usd_per_day * unthinned_share(budget):
        say("That does not fit, so the sample would be thinned. Raise `budget.usd_per_day` to judge it all.")
    if alone := sum(row.strong_alone_usd for row in bill.rows):
        say(f"The strong judge alone would cost {dollars(alone)}.")
    if unpriced := sum(row.unpriced_calls for row in bill.rows):
        limit = budget.unpriced_calls_per_day
        say(f"Left out: {unpriced:,.0f} calls to models of unknown price, which are capped at {limit:,} a day.")
    models = ", ".join(judge.model for judge in bill.judges.cheap + bill.judges.strong)
    say(f"Judges: {models}{'' if settings.judges.cheap else ' (the defaults, since none is set up)'}.")


def _duration(seconds: float) -> str:
    if seconds < 120:
        return "less than 2 minutes"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
