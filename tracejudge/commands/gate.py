from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.dataset_options import JudgeChoice, RubricName
from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, print_table, say, shorten

_FAILURES_SHOWN = 20


def gate(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="JSON Lines or CSV with id, input and output.")],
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
        if failures := list(result.failures.items()):
            print_table(
                ["id", "verdict", "why"],
                [
                    (shorten(item, 40), said.label or "unscored", shorten(said.reasoning or said.error, 300))
                    for item, said in failures[:_FAILURES_SHOWN]
                ],
            )
            more = len(failures) - _FAILURES_SHOWN
            say(f"And {more} more, which --json and --junit list.\n" if more > 0 else "")
        say(repr(result))
    if not result.passed:
        raise typer.Exit(1)
