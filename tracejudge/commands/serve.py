from typing import Annotated

import typer

from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import log_to_terminal
from tracejudge.service import Role


def serve(
    role: Annotated[list[Role] | None, typer.Option(help="Run only this role. May be repeated.")] = None,
    health: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Answer /healthz and /readyz here, whatever the roles.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Receive, sample, judge, export and alert, until stopped."""
    import asyncio

    from judgecore.settings.listen import host_and_port
    from rubrics.config import Config

    try:
        address = None if health is None else host_and_port(health)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--health") from None
    loaded = Config.load(config)
    log_to_terminal()
    from tracejudge.service.run import run_until_stopped

    if not asyncio.run(run_until_stopped(loaded, role or list(Role), address)):
        raise typer.Exit(1)
