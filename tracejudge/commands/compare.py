from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, JudgeChoice, RubricName
from tracejudge.output.terminal import complain, print_json


def compare(
    pairs: Annotated[
        Path, typer.Argument(metavar="PAIRS", help="JSON Lines or CSV with id, input, output_a and output_b.")
    ],
    rubric: RubricName = "preference",
    min_win_rate: Annotated[float | None, typer.Option(metavar="SHARE", help="Fail if b wins less often.")] = None,
    judge: JudgeChoice = "cascade",
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Judge pairs of answers, and give the win rate."""
    from tracejudge import api
    from tracejudge.output.evals.results import print_comparison

    result = api.compare(pairs, rubric, min_win_rate=min_win_rate, judge=judge, config=config)
    if as_json:
        print_json(result.records())
        complain(repr(result))
    else:
        print_comparison(result)
    if not result.passed:
        raise typer.Exit(1)
