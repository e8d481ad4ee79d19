import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.output.terminal import print_json


def explain(
    given_id: Annotated[
        str, typer.Argument(metavar="ID", help="A trace id or its first eight or more digits, or a conversation id.")
    ],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Say why a trace or a conversation was or was not judged."""
    from tracejudge.output.verdicts import print_explanation
    from tracejudge.queries.explanation import explain_id

    loaded, database = open_config(config)
    found = explain_id(database, loaded, given_id, time.time())
    if as_json:
        print_json(each.record() for each in found)
    else:
        for each in found:
            print_explanation(each)
