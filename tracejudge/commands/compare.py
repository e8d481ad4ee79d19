from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.dataset_options import JudgeChoice, RubricName
from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import complain, print_json, say, shorten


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
    """Judge pairs of answers in both orders, and give the win rate."""
    from tracejudge import api

    result = api.compare(pairs, rubric, min_win_rate=min_win_rate, judge=judge, config=config)
    if as_json:
        print_json(result.records())
        complain(repr(result))
    else:
        width = min(max(len(pair.id) for pair in result.pairs), 40)
        for pair in result.pairs:
            why = "The orders disagree." if pair.consistent is False else pair.judgment.reasoning or pair.judgment.error
            say(f"{shorten(pair.id, width):{width}}  {pair.winner or 'unscored':8}  {shorten(why, 100)}")
        say(f"\n{result!r}")
    if not result.passed:
        raise typer.Exit(1)
