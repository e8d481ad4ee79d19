from typing import Annotated

import typer

from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import log_to_terminal
from tracejudge.service import Role


def serve(
    role: Annotated[list[Role] | None, typer.Option(help="Run only this role. May be repeated.")] = None,
    config: ConfigFile = None,
) -> None:
    """Receive, sample, judge, export and alert, until stopped."""
    import asyncio

    from rubrics.config import Config

    loaded = Config.load(config)
    log_to_terminal()
    from tracejudge.service.run import run_until_stopped

    if not asyncio.run(run_until_stopped(loaded, role or list(Role))):
        raise typer.Exit(1)
