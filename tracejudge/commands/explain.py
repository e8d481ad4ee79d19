import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, say


def explain(
    trace_id: Annotated[str, typer.Argument(help="The id, or its first eight or more digits.")],
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Say why a trace was or was not judged."""
    from judgecore.store.database import Database
    from rubrics.config import Config
    from tracejudge.output.verdicts import print_judgments
    from tracejudge.queries.explanation import explain_trace
    from tracejudge.queries.trace_ids import find_trace_id

    loaded = Config.load(config)
    database = Database.open(loaded.settings)
    trace_id = find_trace_id(database, trace_id)
    found = explain_trace(database, loaded, trace_id, time.time())
    if as_json:
        records = [verdict.record() for verdict in found.verdicts]
        print_json([{"trace_id": trace_id, "fate": found.fate, "detail": found.detail, "verdicts": records}])
        return
    say(f"{trace_id}: {found.fate}\n{found.detail}")
    for verdict in found.verdicts:
        say(f"\n{verdict.rubric} (version {verdict.rubric_version})")
        print_judgments(verdict)
