"""Streams every verdict that matches the list's filters as a CSV file."""

import codecs
import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web

from judgecore.store.database import Database
from judgecore.store.verdicts import browse
from judgecore.verdict import Verdict
from tracejudge.console.page_request import CONSOLE, fields_of
from tracejudge.console.verdict_list import search_from

_COLUMNS = (
    "traced_at",
    "trace_id",
    "span_id",
    "rubric",
    "rubric_version",
    "status",
    "label",
    "score",
    "reasoning",
    "confidence",
    "tier",
    "model",
    "escalation",
    "stratum",
    "sampling_probability",
    "cost_usd",
    "error",
    "segments",
)
_ROWS_AT_ONCE = 500
# Where lists are separated by semicolons, Excel ignores our quotes, and starts a cell at each semicolon and line.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[^\S\t\r\n]*"*[=+\-@\uff1d\uff0b\uff0d\uff20])')


async def verdict_csv(request: web.Request) -> web.StreamResponse:
    console, search = request.app[CONSOLE], search_from(await fields_of(request))
    rows, older = await console.in_thread(_rows, console.database, search, None)
    response = web.StreamResponse(
        headers={"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": "attachment; filename=verdicts.csv"}
    )
    # The visitor may cancel the download.
    with suppress(ConnectionError):
        await response.prepare(request)
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        await response.write(codecs.BOM_UTF8 + _csv([_COLUMNS]) + rows)
        while older is not None:
            rows, older = await console.in_thread(_rows, console.database, search, older)
            await response.write(rows)
    return response


def _rows(database: Database, search: browse.VerdictSearch, before: int | None) -> tuple[bytes, int | None]:
    with database.read() as connection:
        page = browse.page(connection, search, _ROWS_AT_ONCE, before)
    return _csv(map(_cells, page.verdicts)), page.older


def _cells(verdict: Verdict) -> list[object]:
    record = verdict.record()
    record["segments"] = ", ".join(f"{name}={value}" for name, value in verdict.segments.items())
    cells = (record[column] for column in _COLUMNS)
    return [_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in cells]


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
