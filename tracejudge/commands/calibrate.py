import time
from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, RubricName
from tracejudge.output.terminal import complain, print_json


def calibrate(
    rubric: RubricName,
    gold: Annotated[
        Path | None,
        typer.Argument(
            metavar="[GOLD]", help="JSON Lines or CSV with input, output and human. Else the console's labels."
        ),
    ] = None,
    min_kappa: Annotated[
        float | None, typer.Option(min=-1, max=1, metavar="K", help="Fail if the cascade's kappa is lower.")
    ] = None,
    disagreements: Annotated[int, typer.Option(min=0, metavar="N", help="How many to show; --json has all.")] = 20,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Measure how far the judges agree with people."""
    from tracejudge.api import open_dataset_judge
    from tracejudge.output.evals.calibration import print_calibration
    from worker.evals.calibration.run import run_calibration

    with open_dataset_judge(rubric, config) as dataset_judge:
        result = run_calibration(dataset_judge, gold, time.time())
    if as_json:
        print_json(result.records())
    else:
        print_calibration(result, dataset_judge.settings.judges.escalate, disagreements)
    for warning in result.warnings:
        complain(f"Warning: {warning}")
    if min_kappa is not None and (shortfall := result.shortfall(min_kappa)):
        complain(shortfall)
        raise typer.Exit(1)
