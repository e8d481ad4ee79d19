import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tracejudge.commands.options import AsJson, ConfigFile, open_config, open_settings
from tracejudge.commands.query_options import with_query_options
from tracejudge.output.terminal import print_json, say
from tracejudge.queries.parameters import FailureQuery

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from judgecore.failure_mode import FailureMode

failures = typer.Typer()
ModeId = Annotated[int, typer.Argument(metavar="ID", help="The id that `failures` shows.")]


@failures.callback(invoke_without_command=True)
@with_query_options
def list_failures(
    context: typer.Context, query: FailureQuery, as_json: AsJson = False, config: ConfigFile = None
) -> None:
    """Show why verdicts fail. Each failure mode has its share of the traffic, and its change."""
    context.obj = config
    if context.invoked_subcommand:
        return
    from tracejudge.output.failures import print_failures

    loaded, database = open_config(config)
    found = query.run(database, loaded, time.time())
    if as_json:
        print_json(found.records())
    else:
        print_failures(found)


@failures.command()
def rename(context: typer.Context, mode_id: ModeId, name: str, config: ConfigFile = None) -> None:
    """Give a mode another name. It goes on taking the same failures."""
    from judgecore.store.failures import modes

    _change(config or context.obj, lambda connection: modes.rename(connection, mode_id, name), "Renamed")


@failures.command()
def merge(
    context: typer.Context,
    mode_id: ModeId,
    into_id: Annotated[int, typer.Argument(metavar="INTO_ID", help="The mode that remains.")],
    config: ConfigFile = None,
) -> None:
    """Move a mode's past and future failures to another mode. This cannot be undone."""
    from judgecore.store.failures import modes

    now = time.time()
    _change(config or context.obj, lambda connection: modes.merge(connection, mode_id, into_id, now), "Merged into")


def _add_state_command(name: str, state: Literal["open", "ignored", "resolved"], done: str, purpose: str) -> None:
    @failures.command(name, help=purpose)
    def set_state(context: typer.Context, mode_id: ModeId, config: ConfigFile = None) -> None:
        from judgecore.store.failures import modes

        now = time.time()
        _change(config or context.obj, lambda connection: modes.set_state(connection, mode_id, state, now), done)


_add_state_command("ignore", "ignored", "Ignored", "Keep a mode off the overview and out of alerts. It still counts.")
_add_state_command("resolve", "resolved", "Resolved", "Mark a mode as fixed, and alert if it returns.")
_add_state_command("reopen", "open", "Reopened", "Undo `ignore` or `resolve`.")


def _change(config: Path | None, change: "Callable[[Connection], FailureMode]", done: str) -> None:
    _, database = open_settings(config)
    with database.write() as connection:
        mode = change(connection)
    say(f"{done} mode {mode.id} of {mode.rubric}: {mode.name}")
