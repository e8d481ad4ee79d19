import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_config
from tracejudge.output.terminal import print_json


def explain(
    trace_id: Annotated[str, typer.Argument(help="The id, or its first eight or more digits.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Say why a trace was or was not judged."""
    from tracejudge.output.verdicts import print_explanation
    from tracejudge.queries.explanation import explain_trace
    from tracejudge.queries.trace_ids import find_trace_id

    loaded, database = open_config(config)
    found = explain_trace(database, loaded, find_trace_id(database, trace_id), time.time())
    if as_json:
        print_json([found.record()])
    else:
        print_explanation(found)
