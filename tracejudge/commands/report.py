import time
from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import AsJson, ConfigFile, SegmentFilters, open_config, parse_segments, time_option
from tracejudge.output.terminal import complain, print_json


def report(
    since: Annotated[float | None, time_option("Only traces from this time on.")] = None,
    until: Annotated[float | None, time_option("Only traces before this time.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="SEGMENT", help="A line for each value of a segment, or of `stratum`. May be repeated."),
    ] = None,
    segment: SegmentFilters = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Compare each value of the last --by with this one.")
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 1 if a value is worse, or 2 if none can be compared.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show weighted pass rates with their intervals, and spend."""
    from tracejudge.output.report import print_report
    from tracejudge.queries.report import gather_report

    if fail_if_worse and baseline is None:
        raise UserError("--fail-if-worse needs a baseline, as in `--by version --baseline 1.4`.")
    loaded, database = open_config(config)
    found = gather_report(
        database, loaded, since, until, ",".join(by or ()) or None, time.time(), parse_segments(segment), baseline
    )
    if as_json:
        print_json(found.records())
    else:
        print_report(found)
    if fail_if_worse:
        outcomes = {each.outcome for each in found.comparisons if each and each.difference}
        if not outcomes:
            raise UserError(
                f"Nothing could be compared with {baseline!r}: no other value has verdicts in the same hours, service, "
                "environment and feature. Check that both are running, and try again later."
            )
        if "worse" in outcomes:
            raise typer.Exit(1)
        if "too_early" in outcomes:
            complain("Nothing is worse so far, but it is too early to be sure. Check again before rolling out.")
