import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_config, time_option
from tracejudge.output.terminal import print_json


def report(
    since: Annotated[float | None, time_option("Only traces from this time on.")] = None,
    until: Annotated[float | None, time_option("Only traces before this time.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="SEGMENT", help="A line for each value of a segment, or of `stratum`.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show weighted pass rates with their intervals, and spend."""
    from tracejudge.output.report import print_report
    from tracejudge.queries.report import gather_report

    loaded, database = open_config(config)
    found = gather_report(database, loaded, since, until, by, time.time())
    if as_json:
        print_json(found.records())
    else:
        print_report(found)
