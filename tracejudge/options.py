"""Options that several commands take."""

import re
import time
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?([mhdw])", re.IGNORECASE)
_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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
    if ago := _AGO.fullmatch(text.strip()):
        return time.time() - float(ago[1]) * _UNIT_SECONDS[ago[2].lower()]
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a time. Give an age such as 30m, 12h, 7d or 2w, or a date such as 2027-01-02T09:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
