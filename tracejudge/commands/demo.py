import sys
from typing import Annotated

import typer

from judgecore.errors import UserError
from tracejudge.commands.options import ConfigFile
from tracejudge.output.terminal import log_to_terminal


def demo(
    live: Annotated[bool, typer.Option("--live", help="Use your own judges, on fewer traces and a $1 cap.")] = False,
    console: Annotated[
        bool | None, typer.Option(help="Serve the console at the end. The default in a terminal.", show_default=False)
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Run the whole pipeline on a sample agent. Needs no key and touches none of your data."""
    import asyncio
    import logging

    from judgecore.settings import load_settings
    from tracejudge.demo.run import run_demo

    judges = load_settings(config).judges if live else None
    if judges and judges.missing:
        raise UserError(judges.missing)
    log_to_terminal(logging.WARNING)
    in_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    asyncio.run(run_demo(judges, in_terminal if console is None else console))
