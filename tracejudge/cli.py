"""Defines the `tracejudge` command, and registers its subcommands."""

import io
import sys
from typing import Annotated

import typer

from judgecore.errors import UserError
from judgecore.runtime import collect_garbage_rarely
from tracejudge.commands.alerts import alerts
from tracejudge.commands.backfill import backfill
from tracejudge.commands.calibrate import calibrate
from tracejudge.commands.compare import compare
from tracejudge.commands.copy_database import copy_database
from tracejudge.commands.demo import demo
from tracejudge.commands.distill import distill
from tracejudge.commands.doctor import doctor
from tracejudge.commands.drift import drift
from tracejudge.commands.erase import erase
from tracejudge.commands.estimate import estimate
from tracejudge.commands.explain import explain
from tracejudge.commands.failures import failures
from tracejudge.commands.gate import gate
from tracejudge.commands.inspect import inspect
from tracejudge.commands.judge import judge
from tracejudge.commands.labels import labels
from tracejudge.commands.mcp import mcp
from tracejudge.commands.rank import rank
from tracejudge.commands.report import report
from tracejudge.commands.retry import retry
from tracejudge.commands.rubrics import rubrics
from tracejudge.commands.serve import serve
from tracejudge.commands.status import status
from tracejudge.commands.verdicts import verdicts
from tracejudge.output.terminal import complain, say

app = typer.Typer(
    help="Judges live LLM and agent traffic from OpenTelemetry traces, and alerts when quality moves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(demo, serve, doctor, status, explain, inspect, judge, verdicts, report, drift, estimate),
    *(labels, calibrate, gate, compare, rank, distill, backfill, retry, erase, mcp, copy_database),
):
    app.command()(_command)
app.add_typer(failures, name="failures")
app.add_typer(rubrics, name="rubrics")
app.add_typer(alerts, name="alerts")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"tracejudge {version('tracejudge')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    collect_garbage_rarely()
    # A trace may hold characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="tracejudge")
    except UserError as error:
        complain(str(error))
        sys.exit(2)
