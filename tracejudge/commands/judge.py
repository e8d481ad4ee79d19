from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, TraceFiles


def judge(
    files: TraceFiles,
    everything: Annotated[bool, typer.Option("--all", help="Judge every trace, not a sample.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Sample, judge, store and export the traces in the files."""
    from exporters.own_port import refuse_own_port
    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from rubrics.loader import load_rubrics
    from tracejudge.commands.judge_files import export_now, judge_files, verdicts_of
    from tracejudge.output.verdicts import print_verdicts

    settings = load_settings(config)
    refuse_own_port(settings)
    rubrics = load_rubrics(settings)
    database = Database.open(settings)
    sampled = judge_files(database, settings, rubrics, files, everything)
    exported = export_now(database, settings)
    print_verdicts(verdicts_of(database, rubrics, sampled), as_json)
    if not exported:
        raise typer.Exit(1)
