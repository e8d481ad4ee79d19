import time
from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import complain, print_json
from tracejudge.queries.parameters import ReportQuery


@with_query_options
def report(
    query: ReportQuery,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 1 if a value is worse, or 2 if none can be compared.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show weighted pass rates with their intervals, and spend."""
    from tracejudge.output.report import print_report

    if fail_if_worse and query.baseline is None:
        raise UserError("--fail-if-worse needs a baseline, as in `--by version --baseline 1.4`.")
    loaded, database = open_config(config)
    found = query.run(database, loaded, time.time())
    if as_json:
        print_json(found.records())
    else:
        print_report(found)
    if fail_if_worse:
        outcomes = {each.outcome for each in found.comparisons if each and each.difference}
        if not outcomes:
            raise UserError(
                f"Nothing could be compared with {query.baseline!r}: no other value has verdicts in the same hours, "
                "service, environment and feature. Check that both are running, and try again later."
            )
        if "worse" in outcomes:
            raise typer.Exit(1)
        if "too_early" in outcomes:
            complain("Nothing is worse so far, but it is too early to be sure. Check again before rolling out.")
