from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import AsJson, ConfigFile, open_settings
from tracejudge.output.terminal import complain, print_json, say


def erase(
    trace_ids: Annotated[list[str] | None, typer.Argument(metavar="[TRACE_ID]...")] = None,
    user: Annotated[str | None, typer.Option(help="Erase every trace that has this user id.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Erase every turn of the conversation with this id.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Delete traces by id, conversation or user. Their verdicts and labels go too."""
    from tracejudge.queries.verdicts.trace_ids import whole_trace_id
    from worker.retention import erase_traces

    if not (trace_ids or user or conversation):
        raise UserError("Name the traces to erase, or give --conversation or --user.")
    settings, database = open_settings(config)
    wanted = [whole_trace_id(database, text) for text in trace_ids or ()]
    erased, copies_remain = erase_traces(database, settings, wanted, user, conversation)
    count = "1 trace" if len(erased) == 1 else f"{len(erased):,} traces"
    if as_json:
        print_json({"trace_id": trace_id} for trace_id in erased)
    elif not erased:
        hint = " Trace ids must be whole, as `verdicts --json` gives them." if trace_ids else ""
        say(f"Erased nothing: no stored trace matches.{hint}")
    else:
        done = "Deleted" if copies_remain else "Erased"
        say(f"{done} {count}. Verdicts that were already exported are still in your tracing backend.")
    if copies_remain:
        complain(
            f"Deleted text is not yet overwritten in {database} and its write-ahead log, because another connection "
            "is reading the database. A running `serve` overwrites it within ten minutes after that read ends. "
            "Without one, run this command again."
        )
    elif erased and not database.file:
        complain("PostgreSQL keeps deleted rows in its files until it reuses their space, or you run `VACUUM FULL`.")
