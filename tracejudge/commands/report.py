import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, time_option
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
    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.output.report import print_report
    from tracejudge.queries.report import gather_report

    loaded = Config.load(config)
    found = gather_report(Database.open(loaded.settings), loaded, since, until, by, time.time())
    if as_json:
        print_json(found.records())
    else:
        print_report(found)
