"""Reads every verdict that matches a search, with the values from which the pass rate can be worked out again."""

from typing import Any

from judgecore.store.database import Database
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import evaluator_version_of, series_named, series_of
from judgecore.verdict import Verdict
from worker.judging.corrections import corrections, expected_pass
from worker.reporting.basis import RateBases
from worker.reporting.window import RateWindow

_ROWS_AT_ONCE = 500


class VerdictExport:
    """Reads the rows of one download. Corrections are those of its dates and its segment, as in `report`."""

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
            is_narrowed = search.text or search.label or search.tier or search.unscored_under
            pending = [] if is_narrowed else list(verdicts.find(connection, wanted))
        self._pending = {each.identity: each for each in pending if (dimension, value) in series_of(each)}
        self._corrections = {
            evaluator: (corrections(basis.sums, *basis.longer), basis.pass_rate.value - basis.before_labels.value)
            for evaluator, basis in bases.items()
            if basis.pass_rate and basis.before_labels
        }

    def rows(self, before: int | None) -> tuple[list[dict[str, Any]], int | None]:
        """Returns the next rows, and the `before` of those that follow, if any do."""
        with self._database.read() as connection:
            page = browse.page(connection, self._search, _ROWS_AT_ONCE, before)
        # A verdict that was pending at the start may have finished since, and must not be listed twice.
        finished = [each for each in page.verdicts if each.identity not in self._pending]
        last = self._pending.values() if page.older is None else ()
        return [self._row(each) for each in (*finished, *last)], page.older

    def _row(self, verdict: Verdict) -> dict[str, Any]:
        known, by_labels = self._corrections.get(evaluator_version_of(verdict), (None, None))
        return verdict.record() | {
            "segments": ", ".join(f"{name}={value}" for name, value in verdict.segments.items()),
            "judge_version": verdict.judge_version,
            "cheap_passed": verdict.first.passed,
            "strong_passed": verdict.strong and verdict.strong.passed,
            "review_probability": verdict.review_probability,
            "expected_pass": known and expected_pass(verdict, known),
            "label_correction": by_labels,
        }
