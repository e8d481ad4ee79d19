from pathlib import Path
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, Yes
from tracejudge.output.terminal import print_json, say, shorten

rubrics = typer.Typer(help="List, write, check, try and tune rubrics.", no_args_is_help=True)


@rubrics.command("list")
def list_rubrics(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """List the rubrics in use, and the other built-in ones."""
    from rubrics.config import Config
    from rubrics.loader import built_in_names, load_rubric
    from tracejudge.output.rubrics import print_rubrics

    in_use = Config.load(config).rubrics
    others = [load_rubric(name) for name in built_in_names() if name not in in_use]
    print_rubrics([*in_use.values(), *others], in_use.values(), as_json)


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
    from rubrics.config import Config
    from rubrics.validation import refuse_broken_check, refuse_unusable
    from tracejudge.output.rubrics import print_rubrics

    loaded = Config.load(config)
    in_use = loaded.rubrics.values()
    checked = [loaded.find_rubric(name) for name in names] if names else in_use
    for rubric in checked:
        refuse_unusable(rubric, loaded.settings)
        refuse_broken_check(rubric)
    print_rubrics(checked, in_use, as_json)


@rubrics.command()
def prompt(
    name: Annotated[str, typer.Argument(metavar="RUBRIC", help="A file or a name.")],
    trace: Annotated[
        str, typer.Argument(metavar="TRACE", help="A trace file, or a stored trace's or conversation's id.")
    ],
    strong: Annotated[bool, typer.Option("--strong", help="The strong tier's prompt, not the cheap tier's.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print the prompt that a judge would be sent. Calls no model."""
    from rubrics.config import Config
    from tracejudge.commands.runs.rubric_prompts import prompts_for

    loaded = Config.load(config)
    for call in prompts_for(loaded.find_rubric(name), trace, loaded, strong):
        if as_json:
            print_json([call])
        else:
            subject = shorten(call[f"{call['scope']}_id"], 200)
            say(f"===== {call['scope']} {subject}, for {call['model']}: system message\n{call['system']}")
            say(f"===== user message\n{call['user']}\n")


@rubrics.command("try")
def try_draft(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The draft, which may have a live rubric's name.")],
    last: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="How many of the newest traces, besides labelled ones.")
    ] = 50,
    against: Annotated[
        str | None, typer.Option(metavar="RUBRIC", help="Default: the rubric in use that has the draft's name.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Judge stored traces under a draft, and show what changes. Shows the cost first, and stores no verdict."""
    from rubrics.config import Config
    from tracejudge.commands.runs.rubric_drafts import run_try

    run_try(Config.load(config), file, against, last, yes, as_json)


@rubrics.command()
def tune(
    name: Annotated[str, typer.Argument(metavar="RUBRIC", help="A name or a file.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.tuned.yaml.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Propose and test guidance from people's labels. Shows the cost first, and writes a new file if it helps."""
    from rubrics.config import Config
    from tracejudge.commands.runs.rubric_drafts import run_tune

    run_tune(Config.load(config), name, out, yes, as_json)
