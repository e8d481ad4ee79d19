from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, TraceFiles


def judge(
    files: TraceFiles,
    everything: Annotated[
        bool, typer.Option("--all", help="Judge every trace and conversation, not a sample.")
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Sample, judge, store and export the traces in the files."""
    from rubrics.config import Config
    from tracejudge.commands.runs.judge_files import run_judge

    if not run_judge(Config.load(config), files, everything, as_json):
        raise typer.Exit(1)
