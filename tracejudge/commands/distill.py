import time
from typing import Annotated

import typer

from tracejudge.commands.dataset_options import RubricName
from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, print_table, say


def distill(
    rubric: RubricName,
    off: Annotated[bool, typer.Option("--off", help="Remove the rubric's distilled judge instead.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Train a free judge from stored verdicts. It is used if it proves right."""
    from tracejudge.api import open_dataset_judge
    from tracejudge.output.calibration import percent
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
        if result.answers:
            print_table(
                ["label", "share of traffic", "wrong (95% interval)", "may be wrong", "used"],
                [
                    (each.label, percent(each.share), percent(each.wrong), percent(each.tolerance), each.proven)
                    for each in result.answers
                ],
                title=f"On the held-out part of {result.lessons} traces, {result.by_people} of them labelled by people",
            )
        accepted = f"Accepted {result.name}. It will answer about {result.answered:.0%} of judged traces, under audit."
        say(f"Refused. {result.refusal}" if result.refusal else accepted)
    if result.refusal:
        raise typer.Exit(1)
