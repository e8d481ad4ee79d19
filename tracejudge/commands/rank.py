from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, JudgeChoice, RubricName
from tracejudge.output.terminal import complain, print_json


def rank(
    answers: Annotated[
        Path, typer.Argument(metavar="ANSWERS", help="JSON Lines or CSV with id, input, variant and output.")
    ],
    rubric: RubricName = "preference",
    judge: JudgeChoice = "cascade",
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Order several variants by judging pairs of their answers."""
    from tracejudge.api import open_dataset_judge
    from tracejudge.output.evals.ranking import print_ranking, ranking_summary
    from worker.evals.rank import run_rank

    with open_dataset_judge(rubric, config) as dataset_judge:
        result = run_rank(dataset_judge, answers, judge)
    if as_json:
        print_json(result.records())
        complain(ranking_summary(result))
    else:
        print_ranking(result)
