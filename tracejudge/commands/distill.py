import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, RubricName
from tracejudge.output.terminal import print_json, say


def distill(
    rubric: RubricName,
    off: Annotated[bool, typer.Option("--off", help="Remove the rubric's distilled judge instead.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Experimental: train a free judge from stored verdicts."""
    from tracejudge.api import open_dataset_judge
    from tracejudge.output.evals.results import print_distillation
    from worker.judging.distilled.review import switch_off
    from worker.judging.distilled.training import run_distillation

    with open_dataset_judge(rubric, config) as dataset_judge:
        if off:
            name = switch_off(dataset_judge.database, dataset_judge.settings, dataset_judge.rubric.name, time.time())
            if as_json:
                print_json([{"rubric": dataset_judge.rubric.name, "removed": name}])
            else:
                say(f"Removed {name}." if name else f"{dataset_judge.rubric.name} has no distilled judge.")
            return
        result = run_distillation(dataset_judge.database, dataset_judge.settings, dataset_judge.rubric, time.time())
    if as_json:
        print_json([result.record()])
    else:
        print_distillation(result)
    if result.refusal:
        raise typer.Exit(1)
