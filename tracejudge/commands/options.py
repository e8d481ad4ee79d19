"""Defines the options that several commands take, and opens what `--config` names."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from judgecore.errors import UserError
from judgecore.runtime import collect_garbage_rarely
from judgecore.times import read_time
from tracejudge.output.terminal import complain

if TYPE_CHECKING:
    from judgecore.settings import Settings
    from judgecore.store.database import Database
    from rubrics.config import Config

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: $TRACEJUDGE_CONFIG, or else ./tracejudge.yaml."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")]
TraceFiles = Annotated[list[Path], typer.Argument(metavar="FILE...", help="OTLP, or a tracing backend's export.")]
RubricName = Annotated[str, typer.Option("--rubric", metavar="R", help="A rubric's name, or its file.")]
JudgeChoice = Annotated[
    Literal["cascade", "cheap", "strong", "held-out"],
    typer.Option("--judge", help="held-out is the model under judges.held_out."),
]


def open_config(file: Path | None) -> "tuple[Config, Database]":
    """Loads the settings and rubrics that `--config` names, and opens their database."""
    from rubrics.config import Config

    config = Config.load(file)
    return config, _open_database(config.settings)


def open_settings(file: Path | None) -> "tuple[Settings, Database]":
    """Like `open_config`, for commands that need no rubric and so must work while a rubric file is broken."""
    from judgecore.settings import load_settings

    settings = load_settings(file)
    return settings, _open_database(settings)


def _open_database(settings: "Settings") -> "Database":
    from judgecore.store.database import Database

    # Collecting all that was imported, as Python does at exit, would take a quarter of a short command's time.
    # The database comes afterwards, since it must be collected for SQLite to empty its write-ahead log.
    collect_garbage_rarely()
    return Database.open(settings)


def time_option(purpose: str) -> Any:
    """Returns an option that is parsed to seconds since the epoch, for use in `Annotated[float | None, ...]`."""
    return typer.Option(parser=parse_time, metavar="TIME", help=f"{purpose} Such as 7d, 12h or 2027-01-02T09:00 (UTC).")


def parse_time(text: str) -> float:
    try:
        return read_time(text, time.time())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def agrees_to_spend() -> bool:
    """Asks the question that `--yes` skips."""
    complain("Go ahead? [y/N]")
    if not (answer := sys.stdin.readline()):
        raise UserError("Nobody is there to answer. Add --yes to go ahead without being asked.")
    if not (agrees := answer.strip().lower() in ("y", "yes")):
        complain("Nothing was judged.")
    return agrees
