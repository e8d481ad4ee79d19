from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.options import AsJson, ConfigFile
from tracejudge.terminal import print_json, say


def erase(
    trace_ids: Annotated[list[str] | None, typer.Argument(metavar="[TRACE_ID]...")] = None,
    user: Annotated[str | None, typer.Option(help="Every trace that carried this user id.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Delete some traces, or those of one user. Their verdicts and labels go too."""
    from judgecore.settings import load_settings
    from judgecore.store.database import Database
    from tracejudge.trace_ids import whole_trace_id
    from worker.retention import erase_traces

    if not trace_ids and not user:
        raise UserError("Name the traces to erase, or give --user.")
    settings = load_settings(config)
    database = Database.open(settings)
    erased = erase_traces(database, settings, [whole_trace_id(database, text) for text in trace_ids or ()], user)
    if as_json:
        print_json({"trace_id": trace_id} for trace_id in erased)
    elif erased:
        count = "1 trace" if len(erased) == 1 else f"{len(erased):,} traces"
        say(f"Erased {count}. Verdicts that were already exported are still in your tracing backend.")
    else:
        say("Erased nothing: no stored trace matches. Trace ids must be whole, as `verdicts --json` gives them.")
