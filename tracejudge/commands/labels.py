from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import print_json


def labels(
    rubric: Annotated[str, typer.Option(help="The rubric's name or file.")],
    _as_json: Annotated[bool, typer.Option("--json", help="Changes nothing: a gold set is always JSON Lines.")] = False,
    config: ConfigFile = None,
) -> None:
    """Print the labels given in the console, as a gold file."""
    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from rubrics.loader import find_rubric
    from tracejudge.queries.gold_set import gold_records

    settings = load_settings(config)
    name = find_rubric(rubric, settings).name
    with Database.open(settings).read() as connection:
        records = list(gold_records(connection, name))
    if not records:
        raise UserError(f"No trace has been labelled for {name}. Label some in the console, under Labelling.")
    print_json(records)
