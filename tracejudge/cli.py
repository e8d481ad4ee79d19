"""The `tracejudge` command."""

import sys

import typer

from judgecore.errors import UserError
from tracejudge.terminal import complain

app = typer.Typer(
    help="Judges live LLM and agent traffic from OpenTelemetry traces, and alerts when quality moves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _options() -> None:
    pass


def _register() -> None:
    import importlib
    import pkgutil

    import tracejudge.commands

    for found in pkgutil.iter_modules(tracejudge.commands.__path__):
        try:
            module = importlib.import_module(f"tracejudge.commands.{found.name}")
        except Exception as error:
            print(f"command {found.name} does not import: {error}", file=sys.stderr)
            continue
        command = getattr(module, found.name, None)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=found.name)
        elif command:
            app.command()(command)


_register()


def main() -> None:
    try:
        app(prog_name="tracejudge")
    except UserError as error:
        complain(str(error))
        sys.exit(2)
