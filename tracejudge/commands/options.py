"""Options that several commands take."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from judgecore.times import read_time


class Role(StrEnum):
    SAMPLER = "sampler"
    WORKER = "worker"
    SCHEDULER = "scheduler"
    CONSOLE = "console"


ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Else $TRACEJUDGE_CONFIG, else ./tracejudge.yaml, else defaults."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
TraceFiles = Annotated[list[Path], typer.Argument(metavar="FILE...", help="OTLP, or a tracing backend's export.")]


def time_option(purpose: str) -> Any:
    """An option that gives seconds since the epoch: `Annotated[float | None, time_option("...")]`."""
    return typer.Option(parser=parse_time, metavar="TIME", help=f"{purpose} Such as 7d, 12h or 2027-01-02T09:00 (UTC).")


def parse_time(text: str) -> float:
    try:
        return read_time(text, time.time())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
