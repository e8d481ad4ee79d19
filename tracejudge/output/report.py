"""Prints the pass rates, calibration and spend for `report`."""

from typing import Any

from judgecore.breakdown import Breakdown
from judgecore.wording import rate_with_interval
from judgestats.estimates import Interval
from tracejudge.output.terminal import dollars, print_table, say
from tracejudge.queries.rates.report import Report
from worker.reporting.rates import ENOUGH_VERDICTS
from worker.reporting.variants import VariantComparison
from worker.reporting.window import RateWindow

_MEANINGS = {
    "before the change": f"the earlier rubric version's or judge's rate, until the new has {ENOUGH_VERDICTS} verdicts",
    "on like traffic": (
        "this row's pass rate and the baseline's, in the same services, environments, features and hours. The "
        "difference is in percentage points, and its interval stays valid however often you look"
    ),
    "waiting": (
        "sampled traces with no verdict yet, and their share of the traffic. The rate leaves them out, and its "
        "interval allows for any outcome of theirs. `tracejudge status` says why they wait"
    ),
}


def print_report(report: Report) -> None:
    window = "All traffic" if report.window == RateWindow() else f"Traffic {report.window}"
    if report.segments:
        window += f" with {' and '.join(map('='.join, report.segments.items()))}"
    if report.rates:
        _print_rates(report, window)
    else:
        say(f"{window}: no verdicts{f' with a known {report.by}' if report.by else ''}. See `tracejudge status`.")
    left_out = {rate.evaluator_version.rubric: rate.left_out for rate in report.rates}
    for rubric, count in left_out.items():
        if count:
            say(f"{rubric}: {count:,} verdicts of other rubric versions or judges are left out.")
    for rubric in report.edited:
        say(
            f"{rubric}: These verdicts are of another version of the rubric than the one that is configured. "
            f"`tracejudge backfill --rubric {rubric}` judges stored traces under the configured one."
        )
    for rubric, count in report.uncombined.items():
        if count:
            say(
                f"{rubric}: {count:,} verdicts of this window were deleted before tracejudge kept sums for several "
                "segments at once. They count in a rate for one segment, but not in a crossed rate or a comparison."
            )
    for rubric, overturns in report.overturns.items():
        say(f"{rubric}: {overturns.summary} {overturns.advice(report.most_disagreement) or ''}".rstrip())
    for rubric, feedback in report.feedback.items():
        say(f"{rubric}: {feedback.summary} `tracejudge verdicts --feedback disagrees` lists the cases.")
    for rubric, calibration in report.calibration.items():
        say(f"Calibration of {rubric}: {calibration.summary(rubric)}")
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
    names = Breakdown(report.by or "", report.segments).by_names
    columns: dict[str, list[Any]] = {
        "rubric": [each.evaluator_version.rubric for each in rates],
        **{f"by {name}": [each.segments[name] for each in rates] for name in names},
        "pass rate": [_percent(each.pass_rate) or "no score" for each in rates],
        "on like traffic": [each and _like_rates(each) for each in report.comparisons],
        "difference": [each and _points(each.difference) for each in report.comparisons],
        "comparison": [each.summary if each else report.baseline and "baseline" for each in report.comparisons],
        "before the change": [each.previous and _percent(each.previous.pass_rate) for each in rates],
        "mean score": [_percent(each.mean_score) if graded else None for each in rates],
        "judged": [f"{each.judged:,}" for each in rates],
        "unscored": [f"{each.unscored:,}" for each in rates],
        "pending": [each.pending and f"{each.pending:,}" for each in rates],
        "waiting": [each.waiting and f"{each.waiting:,} ({each.waiting_share:.0%})" for each in rates],
        "traffic": [f"{each.traffic:,}" for each in rates],
    }
    if report.baseline is not None:
        # A terminal has no room for these beside the comparison.
        del columns["mean score"], columns["traffic"]
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    headings = [heading.removeprefix("by ") for heading in shown]
    print_table(headings, zip(*shown.values(), strict=True), title=window)
    say("\nRates are weighted to stand for all traffic, with 95% intervals.")
    say(
        "pass rate: the cheap tier's verdicts, corrected by the strong tier's and by people's labels where there are "
        "any. `--json` and the console's overview show how it is worked out."
    )
    for heading, meaning in _MEANINGS.items():
        if heading in shown:
            say(f"{heading}: {meaning}.")


def _like_rates(comparison: VariantComparison) -> str | None:
    return comparison.difference and f"{comparison.rate:.1%} against {comparison.baseline_rate:.1%}"


def _points(interval: Interval | None) -> str | None:
    return interval and "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*(each * 100 for each in interval))


def _percent(interval: Interval | None) -> str | None:
    return interval and rate_with_interval(interval)
