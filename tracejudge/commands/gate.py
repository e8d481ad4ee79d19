from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, JudgeChoice, RubricName
from tracejudge.output.terminal import print_json


def gate(
    dataset: Annotated[
        Path, typer.Argument(metavar="DATASET", help="Rows with id, input and output, or a trace file.")
    ],
    rubric: RubricName,
    min_pass_rate: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Fail below this. Without a baseline, the default is 0.9.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Fail on a significant drop from it.")] = None,
    save_baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this run as a baseline.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    judge: JudgeChoice = "cascade",
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Judge a regression set, and fail below a bar or on a drop."""
    from tracejudge import api
    from tracejudge.output.evals.results import print_gate

    result = api.gate(
        dataset,
        rubric,
        min_pass_rate=min_pass_rate,
        baseline=baseline,
        save_baseline=save_baseline,
        junit=junit,
        judge=judge,
        config=config,
    )
    if as_json:
        print_json([result.record()])
    else:
        print_gate(result)
    if not result.passed:
        raise typer.Exit(1)
