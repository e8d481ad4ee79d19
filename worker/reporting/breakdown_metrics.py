"""Builds the metrics of pass rates by service, environment and version, and of shares by failure mode.

Their label values come from traffic, so only the largest few of each kind get a series.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from exporters.metrics import Metric
from judgecore.errors import DatabaseUnavailable
from judgecore.failure_mode import OTHER_MODE
from judgecore.store.database import Database
from judgecore.store.failures import modes
from judgecore.times import DAY, WEEK
from worker.reporting.mode_counts import ModeCounts, failure_rate_of, scope_of
from worker.reporting.rates import RateEstimate, rates_in_window
from worker.reporting.window import RateWindow

WINDOWS = {"1d": DAY, "7d": WEEK}
RATE_METRICS: dict[str, tuple[str, Callable[[RateEstimate], float | None]]] = {
    "pass_rate": ("The pass rate, as `report` gives it.", lambda each: each.pass_rate and each.pass_rate.value),
    "pass_rate_low": ("Lower 95% bound of the pass rate.", lambda each: each.pass_rate and each.pass_rate.low),
    "pass_rate_high": ("Upper 95% bound of the pass rate.", lambda each: each.pass_rate and each.pass_rate.high),
    "pass_rate_verdicts": ("Scored verdicts in the pass rate.", lambda each: each.judged),
}
_SEGMENTS = ("service", "environment", "version")
# Pass rates cannot be added up in a query, so each way of splitting the traffic has series of its own.
_SPLITS = ("service", "environment", "service,environment", "service,version", "service,environment,version")
MOST_GROUPS = 50
MOST_MODES = 20
_QUICK_SECONDS = 0.25
_RENEW_SECONDS = 50
_OLDEST_SECONDS = 300


def breakdown_metrics(database: Database, rubrics: Collection[str], now: float) -> list[Metric]:
    windows = {name: RateWindow.last(seconds, now) for name, seconds in WINDOWS.items()}
    with database.read() as connection:
        estimates = {
            (rubric, name, by, *(each.segments.get(segment, "") for segment in _SEGMENTS)): each
            for name, window in windows.items()
            for by in _SPLITS
            for rubric, its in groupby(rates_in_window(connection, *window, by), lambda e: e.evaluator_version.rubric)
            if rubric in rubrics
            # The estimates come in the order of their traffic, largest first.
            for each in islice(its, MOST_GROUPS)
        }
        shares = {
            (each.evaluator_version.rubric, name, mode_id, mode): share
            for name, window in windows.items()
            for each in rates_in_window(connection, *window)
            if each.evaluator_version.rubric in rubrics
            for mode_id, mode, share in _mode_shares(connection, each, window)
        }
    metrics = []
    for name, (description, read) in RATE_METRICS.items():
        values = {key: value for key, each in estimates.items() if (value := read(each)) is not None}
        metrics.append(Metric(f"segment_{name}", description, ("rubric", "window", "by", *_SEGMENTS), values))
    description = "The share of the traffic that fails in this way, as `failures` gives it."
    return [*metrics, Metric("failure_mode_share", description, ("rubric", "window", "mode_id", "mode"), shares)]


def _mode_shares(connection: Connection, rate: RateEstimate, window: RateWindow) -> Iterator[tuple[str, str, float]]:
    """Yields ids, names and shares. The smallest modes are taken together, so the shares add up to the failure rate."""
    if not (failure_rate := failure_rate_of(rate)):
        return
    counts = ModeCounts.read(connection, scope_of(rate, window))
    catalogue = modes.unmerged(connection, rate.evaluator_version.rubric)
    named = [(str(mode.id), mode.name, counts.share_of_traffic(mode.id, failure_rate).value) for mode in catalogue]
    named.sort(key=lambda each: -each[2])
    yield from named[:MOST_MODES]
    if smaller := named[MOST_MODES:]:
        yield "smaller", "Smaller modes", sum(share for _, _, share in smaller)
    yield "other", "Other", counts.share_of_traffic(OTHER_MODE, failure_rate).value
    yield "unsorted", "Not sorted", counts.unsorted_share_of_traffic(failure_rate).value


class _Computed(NamedTuple):
    at: float
    seconds: float
    metrics: list[Metric]


_latest: WeakKeyDictionary[Database, _Computed] = WeakKeyDictionary()
_renewing = threading.Lock()


def recent_breakdown_metrics(database: Database, rubrics: Collection[str], now: float) -> list[Metric]:
    """Keeps a scrape quick on a large database, by giving it the last result while a thread computes the next."""

    def compute() -> list[Metric]:
        began = time.monotonic()
        metrics = breakdown_metrics(database, rubrics, now)
        _latest[database] = _Computed(now, time.monotonic() - began, metrics)
        return metrics

    def renew() -> None:
        try:
            # The next scrape reports an unavailable database by itself.
            with suppress(DatabaseUnavailable):
                compute()
        finally:
            _renewing.release()

    last = _latest.get(database)
    if not last or last.seconds < _QUICK_SECONDS or not 0 < now - last.at < _OLDEST_SECONDS:
        return compute()
    # Renewing takes at most about a twentieth of the time, or else happens once a minute.
    if now - last.at > min(20 * last.seconds, _RENEW_SECONDS) and _renewing.acquire(blocking=False):
        threading.Thread(target=renew, name="metrics", daemon=True).start()
    return last.metrics
