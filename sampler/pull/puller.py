"""Pulls from one source for a few seconds. Each step commits its spans together with the cursor."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from judgecore.chunks import chunks
from judgecore.feedback import Feedback
from judgecore.fragment import Fragment
from judgecore.retry import backoff_seconds
from judgecore.settings import Settings
from judgecore.settings.pull import PullSource
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, pulled
from judgecore.store.ingest.buffer_space import measure
from judgecore.times import DAY, HOUR
from sampler.feedback.recording import masked_feedback, record_feedback
from sampler.feedback.telemetry import feedback_in
from sampler.otlp.fragments import BAD_IDS, split
from sampler.otlp.records import TraceRequest
from sampler.pull import progress
from sampler.pull.api import BackendClient, SourceError, iso_time
from sampler.pull.backend import Backend, SearchHit
from sampler.pull.backend_types import BACKENDS, checking_format
from sampler.pull.completion import TraceUpdate, postponed, update_trace
from sampler.pull.cursor import LONGEST_BACKOFF_SECONDS, MAX_LIMIT, Cursor, Gap, Scan

log = logging.getLogger(__name__)

_FETCHES_AT_ONCE = 8
_TRACES_PER_STEP = 100
_LONGEST_RETRY_AFTER_SECONDS = HOUR
# Traces are remembered this much longer than a search should return them, in case the application's clock is fast.
_CLOCK_SKEW_SECONDS = HOUR


class Puller:
    def __init__(self, database: Database, settings: Settings, source: PullSource, now: float) -> None:
        self._database = database
        self._settings = settings
        self._source = source
        self._clock_offset = now - time.monotonic()
        self._cleanup = ExitStack()
        self._backend: Backend | None = None
        with database.read() as connection:
            self._progress = progress.load(connection, source.name)
        self._cursor = self._progress.cursor = self._progress.cursor or Cursor.starting(source, self._present())
        if wanted := source.services or source.projects:
            self._cursor.gaps = [gap for gap in self._cursor.gaps if gap.scope in wanted]

    def run(self, seconds: float) -> None:
        """Works until nothing is due or the time is up, but for one round at least."""
        if self._now() < self._progress.retry_at:
            return
        deadline = self._now() + seconds
        with self._cleanup, suppress(progress.ConcurrentPull):
            try:
                while self._round() and not self._pause_for_rate_limit() and self._now() < deadline:
                    pass
            except SourceError as error:
                self._back_off(error)

    def _round(self) -> bool:
        """Searches a page for each lane and for one gap, and fetches due traces. Returns whether there was work."""
        with self._database.read() as connection:
            room = measure(connection, self._database, self._settings)
        if cause := room.refusal(room.by_service):
            self._progress.error = f"paused. {cause}"
            self._commit()
            return False
        if windows := self._cursor.windows_due(self._source, self._now(), self._present()):
            with self._connected() as backend:
                scopes = backend.scopes()
            for lane, window in windows.items():
                self._cursor.begin(lane, window, scopes, self._source, self._now())
        lanes = list(self._cursor.scans)
        gap = next((gap for gap in self._cursor.gaps if gap.retry_at <= self._now()), None)
        for lane in lanes:
            self._advance_scan(lane)
        if gap:
            self._retry_gap(gap)
        return self._fetch_due() or bool(lanes or gap)

    def _pause_for_rate_limit(self) -> bool:
        """Under a rate limit, ends this turn and delays the next in proportion to the requests that were made."""
        if not self._backend or self._now() > self._progress.paced_until:
            return False
        self._progress.retry_at = self._now() + self._backend.api.requests * self._progress.seconds_per_request
        self._commit()
        return True

    def _advance_scan(self, lane: str) -> None:
        scan, updates = self._cursor.scans[lane], []
        if scan.scopes:
            updates = self._search(scan, partial(self._cursor.record_gap, lane))
        if not scan.scopes:
            self._cursor.finish(lane, self._source)
        self._commit(updates, forget=lane == "sweep" and not scan.scopes)

    def _retry_gap(self, gap: Gap) -> None:
        position = gap.scan.position
        updates = self._search(gap.scan, gap.postpone)
        if gap.scan.position > position:
            gap.failures = 0
        if not gap.scan.scopes:
            self._cursor.gaps.remove(gap)
        self._commit(updates)

    def _search(self, scan: Scan, postpone: Callable[[str, PullSource, float], None]) -> list[TraceUpdate]:
        """Reads one page. Raises SourceError only if the whole source should be left alone for a while."""
        search = scan.next_search()
        try:
            with self._connected() as backend:
                page = backend.search(search)
        except SourceError as error:
            if error.status == 429:
                raise
            # A page token may not outlive an upgrade of the backend.
            if error.status in (400, 422):
                scan.token = None
            is_known = any(gap.scope == search.scope for gap in self._cursor.gaps)
            cause = f"{error}, in a search of {search.scope[:100]!r}" if search.scope else str(error)
            postpone(cause, self._source, self._now())
            # A scope that is known to fail says nothing new about a source that has worked since.
            if error.is_general and (self._progress.failures or not is_known):
                raise
            if not is_known:
                log.warning("Cannot pull from %s: %s", self._source.name, cause)
            return []
        self._progress.error, self._progress.failures = None, 0
        if not scan.advance(page):
            self._skip(f"more than {MAX_LIMIT} traces match the second at {iso_time(search.start)}")
        return self._updates_for(page.hits, search.scope)

    def _fetch_due(self) -> bool:
        with self._database.read() as connection:
            due = pulled.due(connection, self._source.name, self._now(), _TRACES_PER_STEP)
        if not due:
            return False
        hits, failure = self._fetch(due)
        updates = self._updates_for(hits, "")
        fetched = {hit.trace_id for hit in hits}
        for trace in (trace for trace in due if trace.trace_id not in fetched):
            if not failure and self._now() - trace.changed_at > self._source.lookback_seconds:
                self._skip(f"trace {trace.trace_id[:40]!r} was found by a search, but is no longer there")
                updates.append(TraceUpdate(trace._replace(check_at=None)))
            else:
                updates.append(TraceUpdate(postponed(trace, self._now(), self._source)))
        if hits:
            self._progress.failures = 0
        self._record_error(failure)
        self._commit(updates)
        if failure and failure.is_general:
            raise failure
        return True

    def _fetch(self, traces: Sequence[pulled.Pulled]) -> tuple[list[SearchHit], SourceError | None]:
        """Returns the traces that could be fetched, and the most serious failure."""
        by_scope = defaultdict(list)
        for trace in traces:
            by_scope[trace.scope].append(trace.trace_id)
        with self._connected() as backend:
            batches = [
                (scope, some) for scope, ids in by_scope.items() for some in chunks(ids, backend.traces_per_fetch)
            ]
        failures: list[SourceError] = []

        def fetch(batch: tuple[str, list[str]]) -> list[SearchHit]:
            scope, trace_ids = batch
            if not any(failure.is_general for failure in failures):
                try:
                    with checking_format(self._source):
                        return backend.fetch(scope, trace_ids)
                except SourceError as error:
                    if len(trace_ids) > 1 and not error.is_general:
                        return [hit for trace_id in trace_ids for hit in fetch((scope, [trace_id]))]
                    failures.append(error)
            return []

        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as threads:
            hits = [hit for found in threads.map(fetch, batches) for hit in found]
        return hits, max(failures, key=lambda failure: failure.is_general, default=None)

    def _updates_for(self, hits: Sequence[SearchHit], scope: str) -> list[TraceUpdate]:
        with self._database.read() as connection:
            known = pulled.get(connection, self._source.name, [hit.trace_id for hit in hits])
        now, sampling = self._now(), self._settings.sampling
        updates = (update_trace(known.get(seen.trace_id), seen, scope, now, self._source, sampling) for seen in hits)
        return [update for update in updates if update.trace != known.get(update.trace.trace_id)]

    def _commit(self, updates: Sequence[TraceUpdate] = (), forget: bool = False) -> None:
        sampling = self._settings.sampling
        with_root, feedback = self._split([update for update in updates if update.has_root])
        without_root, more_feedback = self._split([update for update in updates if not update.has_root])
        if feedback := feedback + more_feedback:
            feedback = masked_feedback(feedback, keys.masker(self._database, self._settings))
        with self._database.write() as connection:
            now = self._now()
            progress.save(connection, self._source.name, self._progress)
            pulled.save(connection, self._source.name, [update.trace for update in updates])
            buffer.add(connection, with_root, now, due_at=now + sampling.quiet_seconds)
            # These traces have already waited for a root in the backend, so their arrival is backdated.
            buffer.add(connection, without_root, now - sampling.root_wait_seconds, due_at=now + sampling.quiet_seconds)
            record_feedback(connection, feedback, sampling, now)
            if forget:
                oldest = self._cursor.first_gap("recent", "sweep", otherwise=self._cursor.sweep_from)
                pulled.forget(connection, self._source.name, oldest - _CLOCK_SKEW_SECONDS)

    def _split(self, updates: Sequence[TraceUpdate]) -> tuple[list[Fragment], list[Feedback]]:
        resources = [resource for update in updates if update.request for resource in update.request.resource_spans]
        request = TraceRequest(resource_spans=resources)
        fragments, rejected = split(request, self._settings)
        for _ in range(rejected):
            self._skip(BAD_IDS)
        return fragments, feedback_in(request, fragments, self._settings.reading)

    def _back_off(self, error: SourceError) -> None:
        self._progress.failures += 1
        wait = backoff_seconds(self._progress.failures, self._source.interval_seconds, LONGEST_BACKOFF_SECONDS)
        self._progress.retry_at = self._now() + max(wait, min(error.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS))
        if pace := self._backend and self._backend.seconds_per_request():
            # The pace is given up after a day, since the limit may have been raised.
            self._progress.seconds_per_request, self._progress.paced_until = pace, self._now() + DAY
        self._record_error(error)
        self._commit()

    def _record_error(self, error: SourceError | None) -> None:
        if error and self._progress.error != str(error):
            log.warning("Cannot pull from %s: %s", self._source.name, error)
        self._progress.error = str(error) if error else None

    def _skip(self, cause: str) -> None:
        if cause != self._progress.last_skipped:
            log.warning("Skipped while pulling from %s: %s", self._source.name, cause)
        self._progress.skipped += 1
        self._progress.last_skipped = cause

    @contextmanager
    def _connected(self) -> Iterator[Backend]:
        """Connects on first use, since many turns find nothing due."""
        with checking_format(self._source):
            if not self._backend:
                api = self._cleanup.enter_context(closing(BackendClient(self._source)))
                self._backend = BACKENDS[self._source.type](self._source, api, self._skip)
            yield self._backend

    def _now(self) -> float:
        return self._clock_offset + time.monotonic()

    def _present(self) -> int:
        return int(self._now()) - BACKENDS[self._source.type].delay_seconds
