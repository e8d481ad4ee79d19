from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, Yes, time_option


def backfill(
    name: Annotated[str, typer.Option("--rubric", metavar="RUBRIC", help="A name or a file.")],
    since: Annotated[float | None, time_option("Only traces from this time on.")] = None,
    until: Annotated[float | None, time_option("Only traces before this time.")] = None,
    export: Annotated[bool, typer.Option("--export", help="Also send the verdicts to the export targets.")] = False,
    direct: Annotated[
        bool, typer.Option("--direct", help="Call the judges now, at full price, not through their batch APIs.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Judge stored traces under a rubric's current version. Shows the cost first."""
    from rubrics.config import Config
    from tracejudge.commands.runs.backfill_run import BackfillOptions, run_backfill

    if not run_backfill(Config.load(config), BackfillOptions(name, since, until, export, not direct, yes), as_json):
        raise typer.Exit(1)
