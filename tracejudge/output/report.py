"""Prints the pass rates, calibration and spend for `report`."""

from typing import Any

from judgestats.estimates import Interval
from tracejudge.output.terminal import dollars, print_table, say
from tracejudge.queries.report import Report
from worker.reporting.rates import ENOUGH_VERDICTS
from worker.reporting.window import RateWindow

_MEANINGS = {
    "before the change": f"the earlier rubric version's or judge's rate, until the new has {ENOUGH_VERDICTS} verdicts",
    "waiting": (
        "sampled traces with no verdict yet, and their share of the traffic. The rate leaves them out, and its "
        "interval allows for any outcome of theirs. `tracejudge status` says why they wait"
    ),
}


def print_report(report: Report) -> None:
    window = "All traffic" if report.window == RateWindow() else f"Traffic {report.window}"
    if report.rates:
        _print_rates(report, window)
    else:
        say(f"{window}: no verdicts{f' with a known {report.by}' if report.by else ''}. See `tracejudge status`.")
    left_out = {rate.evaluator_version.rubric: rate.left_out for rate in report.rates}
    for rubric, count in left_out.items():
        if count:
            say(f"{rubric}: {count:,} verdicts of other rubric versions or judges are left out.")
    for rubric, overturns in report.overturns.items():
        say(f"{rubric}: {overturns.summary} {overturns.advice(report.most_disagreement) or ''}".rstrip())
    for rubric, calibration in report.calibration.items():
        say(f"Calibration of {rubric}: {calibration.summary}")
    spend = report.spend
    alone = spend.strong_alone_usd and f" The strong judge alone would have cost {dollars(spend.strong_alone_usd)}."
    unpriced = f", {spend.unpriced_calls:,} of them of unknown price" if spend.unpriced_calls else ""
    held = f" Another {dollars(spend.held_usd)} is held for calls in flight or cut off." if spend.held_usd else ""
    say(f"Spend: {dollars(spend.usd)} on {spend.calls:,} calls{unpriced}.{held}{alone or ''}")


def _print_rates(report: Report, window: str) -> None:
    """Leaves out the columns that are empty in every row."""
    rates = report.rates
    graded = any(
        each.mean_score and each.before_labels and abs(each.mean_score.value - each.before_labels.value) > 1e-6
        for each in rates
    )
    columns: dict[str, list[Any]] = {
        "rubric": [each.evaluator_version.rubric for each in rates],
        "segment": [each.segment for each in rates],
        "pass rate": [_percent(each.pass_rate) or "no score" for each in rates],
        "before the change": [each.previous and _percent(each.previous.pass_rate) for each in rates],
        "mean score": [_percent(each.mean_score) if graded else None for each in rates],
        "judged": [f"{each.judged:,}" for each in rates],
        "unscored": [f"{each.unscored:,}" for each in rates],
        "pending": [each.pending and f"{each.pending:,}" for each in rates],
        "waiting": [each.waiting and f"{each.waiting:,} ({each.waiting_share:.0%})" for each in rates],
        "traffic": [f"{each.traffic:,}" for each in rates],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    headings = [report.by or "" if heading == "segment" else heading for heading in shown]
    print_table(headings, zip(*shown.values(), strict=True), title=window)
    say("\nRates are weighted to stand for all traffic, with 95% intervals.")
    say(
        "pass rate: the cheap tier's verdicts, corrected by the strong tier's and by people's labels where there are "
        "any. `--json` and the console's overview show how it is worked out."
    )
    for heading, meaning in _MEANINGS.items():
        if heading in shown:
            say(f"{heading}: {meaning}.")


def _percent(interval: Interval | None) -> str | None:
    return interval and f"{interval.value:.1%} ({interval.low * 100:.1f} to {interval.high * 100:.1f})"
