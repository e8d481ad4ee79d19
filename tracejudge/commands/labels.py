from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import ConfigFile, open_config
from tracejudge.output.terminal import print_json


def labels(
    rubric: Annotated[str, typer.Option(help="The rubric's name or file.")],
    _as_json: Annotated[bool, typer.Option("--json", help="Changes nothing: a gold set is always JSON Lines.")] = False,
    config: ConfigFile = None,
) -> None:
    """Print the labels given in the console, as a gold file."""
    from tracejudge.queries.gold_set import gold_records

    loaded, database = open_config(config)
    name = loaded.find_rubric(rubric).name
    with database.read() as connection:
        records = list(gold_records(connection, name))
    if not records:
        raise UserError(f"No trace has been labelled for {name}. Label some in the console, under Labelling.")
    print_json(records)
