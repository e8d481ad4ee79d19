"""Writes to the terminal. Trace text is untrusted, so it is never printed as markup or escape codes."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# These are the control characters other than tab and newline, and the Unicode marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDTH_IN_A_PIPE = 200


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def heading(text: str) -> None:
    print(f"\n\x1b[1m{printable(text)}\x1b[0m" if sys.stdout.isatty() else f"\n{printable(text)}", flush=True)


def complain(text: str) -> None:
    """Prints an error or a remark to standard error, so that `--json` output holds nothing else."""
    print(printable(text), file=sys.stderr, flush=True)


def log_to_terminal(level: int = logging.INFO) -> None:
    """Logs tracejudge from `level` up. Libraries log only warnings, as their other lines can hold secret URLs."""

    class Printable(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return printable(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Printable("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("tracejudge", "worker", "sampler", "exporters", "judgecore"):
        logging.getLogger(package).setLevel(level)


def json_bytes(value: Any) -> bytes:
    import orjson

    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        sys.stdout.buffer.write(json_bytes(record) + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(heading, overflow="fold") for heading in headings),
        title=Text(printable(title), style="bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE).print(table)


def shorten(text: str | None, width: int) -> str:
    line = " ".join((text or "")[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def dollars(amount: float) -> str:
    """Keeps two significant digits under ten cents, since one judge call costs a small fraction of a cent."""
    if amount >= 0.1:
        return f"${amount:,.2f}"
    rounded = float(f"{amount:.2g}")
    return "$" + f"{rounded:z.8f}".rstrip("0").ljust(len("0.00"), "0")


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a bar on standard error while the block runs, and yields a function that advances it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)
