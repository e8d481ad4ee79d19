from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from rubrics.rubric import Rubric

rubrics = typer.Typer(help="List, write and check rubrics, and see what a judge is sent.", no_args_is_help=True)


@rubrics.command("list")
def list_rubrics(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """List the rubrics in use, and the other built-in ones."""
    from judgecore.settings import load_settings
    from rubrics.loader import built_in_names, load_rubric, load_rubrics

    in_use = load_rubrics(load_settings(config))
    others = [load_rubric(name) for name in built_in_names() if name not in in_use]
    _show([*in_use.values(), *others], in_use.values(), as_json)


@rubrics.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    start: Annotated[
        str, typer.Option("--from", metavar="KIND", help="pass_fail, levels, pairwise, code, or a built-in rubric.")
    ] = "pass_fail",
    config: ConfigFile = None,
) -> None:
    """Write NAME.yaml, a rubric to edit."""
    from rubrics.scaffold import write_rubric

    path = write_rubric(name, start)
    say(f"Wrote {path}. Edit it, run `tracejudge rubrics check {path}`, and add it under `rubrics` in your config.")


@rubrics.command()
def check(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUBRIC]...", help="Files or names; else those in use.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Check rubrics for mistakes, and show their versions. Calls no model."""
    from judgecore.settings import load_settings
    from rubrics.loader import find_rubric, load_rubrics
    from rubrics.validation import refuse_broken_check, refuse_unreachable

    settings = load_settings(config)
    in_use = load_rubrics(settings).values()
    checked = [find_rubric(name, settings) for name in names] if names else in_use
    for rubric in checked:
        refuse_unreachable(rubric, settings)
        refuse_broken_check(rubric)
    _show(checked, in_use, as_json)


@rubrics.command()
def prompt(
    name: Annotated[str, typer.Argument(metavar="RUBRIC", help="A file or a name.")],
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A trace file, or the id of a stored trace.")],
    strong: Annotated[bool, typer.Option("--strong", help="The strong tier's prompt, not the cheap tier's.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print the prompt that a judge would be sent for a trace. Calls no model."""
    from judgecore.settings import load_settings
    from rubrics.loader import find_rubric
    from tracejudge.commands.rubric_prompts import prompts_for

    settings = load_settings(config)
    for call in prompts_for(find_rubric(name, settings), trace, settings, strong):
        if as_json:
            print_json([call])
        else:
            say(f"===== trace {call['trace_id']}, for {call['model']}: system message\n{call['system']}")
            say(f"===== user message\n{call['user']}\n")


def _show(shown: Iterable["Rubric"], in_use: Iterable["Rubric"], as_json: bool) -> None:
    used = {(rubric.name, rubric.version) for rubric in in_use}
    records: list[dict[str, Any]] = [
        rubric.record() | {"in_use": (rubric.name, rubric.version) in used} for rubric in shown
    ]
    if as_json:
        print_json(records)
        return
    rows = (
        (row["rubric"], row["version"], row["kind"], "yes" * row["in_use"], ", ".join(row["needs"]), row["description"])
        for row in records
    )
    print_table(("rubric", "version", "kind", "in use", "needs", "description"), rows)
