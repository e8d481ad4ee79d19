"""Streams every verdict that matches the list's filters as a CSV file."""

import codecs
import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web

from judgecore.store.database import Database
from judgecore.store.verdicts import browse, rollups, verdicts
from judgecore.tally import evaluator_version_of, series_named, series_of
from judgecore.verdict import Verdict
from tracejudge.console.page_request import CONSOLE, fields_of
from tracejudge.console.verdict_list import search_from
from worker.judging.corrections import corrections, expected_pass
from worker.reporting.basis import RateBases
from worker.reporting.window import RateWindow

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
_ROWS_AT_ONCE = 500
# Where lists are separated by semicolons, Excel ignores our quotes, and starts a cell at each semicolon and line.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[^\S\t\r\n]*"*[=+\-@\uff1d\uff0b\uff0d\uff20])')


async def verdict_csv(request: web.Request) -> web.StreamResponse:
    console = request.app[CONSOLE]
    search = await console.in_thread(search_from, await fields_of(request), console)
    export = await console.in_thread(_Export, console.database, search)
    rows, older = await console.in_thread(export.rows, None)
    response = web.StreamResponse(
        headers={"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": "attachment; filename=verdicts.csv"}
    )
    # The visitor may cancel the download.
    with suppress(ConnectionError):
        await response.prepare(request)
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        await response.write(codecs.BOM_UTF8 + _csv([_COLUMNS]) + rows)
        while older is not None:
            rows, older = await console.in_thread(export.rows, older)
            await response.write(rows)
    return response


class _Export:
    """Writes the rows of one download. Corrections are those of its dates and its segment, as in `report`."""

    def __init__(self, database: Database, search: browse.VerdictSearch) -> None:
        self._database, self._search = database, search
        window, (dimension, value) = RateWindow(search.since, search.until), series_named(search.segment)
        with database.read() as connection:
            bases = {
                extent.evaluator_version: RateBases(connection, extent, dimension, window).of(value)
                for rubric, extents in rollups.extents(connection, *window).items()
                if search.rubric in ("", rubric)
                for extent in extents
            }
            # Verdicts that await the strong tier count in the rate, but cannot be searched and have no label yet.
            wanted = verdicts.Filter(
                rubric=search.rubric or None, status="pending", since=search.since, until=search.until
            )
            pending = [] if search.text or search.label or search.tier else list(verdicts.find(connection, wanted))
        self._pending = {each.identity: each for each in pending if (dimension, value) in series_of(each)}
        self._corrections = {
            evaluator: (corrections(basis.sums, *basis.longer), basis.pass_rate.value - basis.before_labels.value)
            for evaluator, basis in bases.items()
            if basis.pass_rate and basis.before_labels
        }

    def rows(self, before: int | None) -> tuple[bytes, int | None]:
        with self._database.read() as connection:
            page = browse.page(connection, self._search, _ROWS_AT_ONCE, before)
        # A verdict that was pending at the start may have finished since, and must not be listed twice.
        finished = [each for each in page.verdicts if each.identity not in self._pending]
        last = self._pending.values() if page.older is None else ()
        return _csv(map(self._cells, [*finished, *last])), page.older

    def _cells(self, verdict: Verdict) -> list[object]:
        known, by_labels = self._corrections.get(evaluator_version_of(verdict), (None, None))
        record = verdict.record() | {
            "segments": ", ".join(f"{name}={value}" for name, value in verdict.segments.items()),
            "judge_version": verdict.judge_version,
            "cheap_passed": verdict.first.passed,
            "strong_passed": verdict.strong and verdict.strong.passed,
            "review_probability": verdict.review_probability,
            "expected_pass": known and expected_pass(verdict, known),
            "label_correction": by_labels,
        }
        cells = (record[column] for column in _COLUMNS)
        return [_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in cells]


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
