"""Prints the failure modes for `failures`."""

from judgecore.wording import counted, rate_with_interval
from tracejudge.output.terminal import heading, print_table, say, shorten
from tracejudge.queries.rates.failures import FailureReport, ModeSummary, RubricFailures

_MODES_WITH_EXAMPLES = 5


def print_failures(report: FailureReport) -> None:
    where = "".join(f", {name}={value}" for name, value in report.segments.items())
    if not report.rubrics:
        say(f"Traffic {report.window}{where}: no verdicts. Try an earlier --since, or see `tracejudge status`.")
        return
    say(f"Traffic {report.window}{where}")
    for each in report.rubrics:
        _print_rubric(each)
    if report.bursts:
        heading("Bursts in all traffic" if report.segments else "Bursts")
    for burst in report.bursts:
        say(shorten(burst.summary, 500))
        if burst.request:
            say(f"  Request: {shorten(burst.request, 160)}")
        say(f"  Example: {burst.examples[0]}")
    if any(part.mode for each in report.rubrics for part in each.parts):
        say("\nShares are weighted to stand for all traffic, with 95% intervals, and add up to the failure rate.")
        say("Failures and users are counted in the judged sample, so all traffic has at least as many.")
        say("A change or a place is given only if it is beyond chance, without bursts.")
        say("`tracejudge verdicts --mode ID` lists a mode's failures.")


def _print_rubric(found: RubricFailures) -> None:
    verdicts = counted(found.judged, "verdict")
    heading(f"{found.rubric}: {rate_with_interval(found.failure_rate)} failed, from {verdicts}")
    parts = found.parts
    if found.outlook:
        say(found.outlook)
    else:
        columns: dict[str, list[object]] = {
            "id": [part.id for part in parts],
            "mode": [_name(part) for part in parts],
            "share of traffic": [rate_with_interval(part.share) for part in parts],
            "in bursts": [(part.in_bursts and f"{part.in_bursts:.1%}") or None for part in parts],
            "failures": [None if part.kind == "unsorted" else f"{part.failures:,}" for part in parts],
            "users": [(part.users and f"{part.users:,}") or None for part in parts],
            "change": [part.change_in_words for part in parts],
            "concentrates in": [_places(part) for part in parts],
        }
        shown = {title: cells for title, cells in columns.items() if any(cells)}
        print_table(list(shown), zip(*shown.values(), strict=True))
    if found.not_compared:
        say(found.not_compared)
    for part in [part for part in parts if part.examples][:_MODES_WITH_EXAMPLES]:
        say(f"\n{part.name}: {part.definition}")
        for example in part.examples[:2]:
            say(f"  {example.subject_id}  {shorten(example.final.reasoning, 160)}")


def _name(part: ModeSummary) -> str:
    return f"{part.name} ({part.mode.state})" if part.mode and part.mode.state != "open" else part.name


def _places(part: ModeSummary) -> str:
    return "\n".join(
        f"{shorten(each.segment, 60)} ({each.share_of_mode:.0%} of these, {each.share_of_traffic:.0%} of traffic)"
        for each in part.concentrations
    )
