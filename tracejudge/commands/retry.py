import time
from typing import Annotated

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_settings
from tracejudge.output.terminal import print_json, print_table, say


def retry(
    trace_ids: Annotated[list[str] | None, typer.Argument(metavar="[TRACE_ID]...", help="Default: all.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Show them and change nothing.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Queue again the traces set aside after repeated errors."""
    from judgecore.store.queues import jobs
    from tracejudge.queries.verdicts.trace_ids import find_trace_id
    from worker.queue.job_results import requeue

    settings, database = open_settings(config)
    wanted = {find_trace_id(database, text) for text in trace_ids or ()}
    with database.write() as connection:
        chosen = [job for job in jobs.set_aside(connection) if not wanted or job.trace_id in wanted]
        if not only_list:
            requeue(connection, settings, chosen, time.time())
    if as_json:
        print_json({"trace_id": job.trace_id, "rubric": job.rubric, "error": job.error} for job in chosen)
    elif chosen:
        rows = [(job.trace_id, job.rubric, job.error) for job in chosen]
        print_table(("trace", "rubric", "last failure"), rows, "Set aside" if only_list else "Queued for `serve`")
    else:
        say("None of these is set aside." if wanted else "Nothing is set aside.")
