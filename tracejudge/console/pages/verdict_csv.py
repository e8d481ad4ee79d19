"""Streams every verdict that matches the list's filters as a CSV file."""

import codecs
import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiohttp import web

from tracejudge.console.page_request import CONSOLE, fields_of
from tracejudge.console.pages.verdict_list import search_from
from tracejudge.queries.verdicts.verdict_export import VerdictExport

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
    "scope",
    "conversation_id",
    "user_id",
    "judged_at",
    "failing_turn",
    "judge_version",
    "cheap_passed",
    "strong_passed",
    "review_probability",
    "expected_pass",
    "label_correction",
)
_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"
_FORMULA_AT_START = re.compile(rf'^(?=[\s"]*[{_SIGNS}])')
# Where lists are separated by semicolons, a spreadsheet ignores our quotes, and starts a cell at each semicolon, tab
# and line break. A quote that follows a separator would open a cell that runs into the next row.
_FORMULA_INSIDE = re.compile(rf'(?<=[;\t\r\n])(?=[^\S\t\r\n]*(?:["{_SIGNS}]|\Z))')
# Reasoning is prose, with lists and negative numbers. So a sign other than "=" counts there only if its line goes on to
# an operator, a reference to another file, a call, or brackets that hold a text or more brackets.
_COMPUTATION = r'[|&+*^]|!\S|\w\(|\([^()"]*["(]'
_FORMULA_IN_PROSE = re.compile(rf'(?<=[;\t\r\n])(?=[^\S\t\r\n]*"*(?:[=\uff1d]|[{_SIGNS}][^\r\n]*(?:{_COMPUTATION})))')


async def verdict_csv(request: web.Request) -> web.StreamResponse:
    console = request.app[CONSOLE]
    search = await console.in_thread(search_from, await fields_of(request), console)
    export = await console.in_thread(VerdictExport, console.database, search)
    rows, older = await console.in_thread(_next_rows, export, None)
    response = web.StreamResponse(
        headers={"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": "attachment; filename=verdicts.csv"}
    )
    # The visitor may cancel the download.
    with suppress(ConnectionError):
        await response.prepare(request)
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        await response.write(codecs.BOM_UTF8 + _csv([_COLUMNS]) + rows)
        while older is not None:
            rows, older = await console.in_thread(_next_rows, export, older)
            await response.write(rows)
    return response


def _next_rows(export: VerdictExport, before: int | None) -> tuple[bytes, int | None]:
    rows, older = export.rows(before)
    return _csv([_as_text(column, row[column]) for column in _COLUMNS] for row in rows), older


def _as_text(column: str, cell: Any) -> Any:
    """Puts an apostrophe wherever a spreadsheet would start a formula."""
    if not isinstance(cell, str):
        return cell
    inside = _FORMULA_IN_PROSE if column == "reasoning" else _FORMULA_INSIDE
    return _FORMULA_AT_START.sub("'", inside.sub("'", cell))


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
