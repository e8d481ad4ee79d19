"""Prints what `judge` and `backfill` end with."""

from collections.abc import Iterator
from datetime import UTC, datetime

from judgecore.wording import rate_with_interval
from tracejudge.output.terminal import dollars, print_table, say, shorten
from tracejudge.queries.rates.run_summary import RubricRun, RunSummary


def print_run_summary(summary: RunSummary) -> None:
    print_table(["rubric", "pass", "fail", "unscored", "pass rate (95% interval)"], map(_row, summary.rubrics))
    say(f"\nRates are weighted by sampling, and cover all stored verdicts {summary.window}.")
    earlier = sum(each.passed + each.failed + each.unscored for each in summary.rubrics) - summary.new
    cost = "at an unknown price" if summary.cost_usd is None else f"for {dollars(summary.cost_usd)}"
    say(f"New verdicts: {summary.new:,}, {cost}." + (f" Already judged: {earlier:,}." if earlier else ""))
    if summary.commonest_error:
        say(f"The commonest cause of an unscored verdict: {shorten(summary.commonest_error, 300)}")
    if summary.top_modes:
        say()
        print_table(
            ["id", "top failure modes", "rubric", "share of traffic"],
            [(mode.id, mode.name, mode.rubric, f"{mode.share.value:.1%}") for mode in summary.top_modes],
        )
    say("\nNext:")
    for command, purpose in _next_steps(summary):
        say(f"  tracejudge {command}  # {purpose}")


def _row(run: RubricRun) -> tuple[str, ...]:
    rate = rate_with_interval(run.rate.pass_rate) if run.rate and run.rate.pass_rate else "none"
    if run.rate and run.rate.pass_rate and run.rate.judged != run.passed + run.failed:
        rate += f", from {run.rate.judged:,} verdicts"
    return run.rubric, f"{run.passed:,}", f"{run.failed:,}", f"{run.unscored:,}", rate


def _next_steps(summary: RunSummary) -> Iterator[tuple[str, str]]:
    since = f"--since {datetime.fromtimestamp(summary.window.since or 0, UTC):%Y-%m-%dT%H:%M}"
    worst = max(summary.rubrics, key=lambda run: run.failed)
    if worst.failed:
        failures = f"verdicts --rubric {worst.rubric} --label fail {since}"
        yield failures, "Read the failures."
        chosen = f"verdicts --mode {summary.top_modes[0].id}" if summary.top_modes else failures
        yield f"{chosen} --as-dataset > failures.jsonl", "Keep failures as tests."
    else:
        yield f"verdicts {since}", "Read the verdicts."
    if summary.commonest_error:
        yield f"verdicts --status unscored {since}", "See what got no score."
    yield f"report {since}", "See the rates in full."
