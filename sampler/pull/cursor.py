"""Tracks which time ranges of a source have been searched, and chooses the next one.

Backends find a span by its start, but have it only after its end, so one pass over time misses long and late spans.
Three scans, called lanes, therefore run side by side:

- `recent` follows the present with a small overlap, and finds nearly everything;
- `sweep` goes over the last `lookback_seconds` again and again, and finds the rest;
- `history` reads back to `since`, once.

A search that fails becomes a gap, which is tried again by itself while its lane goes on.
"""

from dataclasses import dataclass, field, replace

from judgecore.retry import backoff_seconds
from judgecore.settings.pull import PullSource
from judgecore.times import read_time
from sampler.pull.backend import TracePage, TraceSearch

OVERLAP_SECONDS = 30
LONGEST_BACKOFF_SECONDS = 300
# Elasticsearch, in which Jaeger may store its traces, returns no more results than this.
MAX_LIMIT = 10_000
_MAX_STRIDE_SECONDS = 86_400
# A sweep pauses in proportion to what it read, so it is prompt on a quiet backend and cheap on a busy one.
_SWEPT_PER_SECOND = 20


@dataclass(slots=True)
class Scan:
    """A pass over `start` to `end` in each of `scopes`, of which the last is under way and has reached `position`."""

    scopes: list[str]
    start: int
    end: int
    position: int
    limit: int
    stride: int = _MAX_STRIDE_SECONDS
    token: str | None = None
    found: int = 0

    def next_search(self) -> TraceSearch:
        return TraceSearch(
            self.scopes[-1], self.position, min(self.position + self.stride, self.end), self.limit, self.token
        )

    def advance(self, page: TracePage) -> bool:
        """Narrows the search if its page was full, else moves on. Returns False if traces had to be left behind."""
        search = self.next_search()
        seconds, is_full = search.end - search.start, page.used >= self.limit
        self.found += len(page.hits)
        self.token = page.token
        if is_full and seconds > 1:
            self.narrow()
        elif is_full and self.limit < MAX_LIMIT:
            self.limit = min(self.limit * 4, MAX_LIMIT)
        elif not page.token:
            self.position = search.end
            if page.used * 3 < self.limit:
                self.stride = min(self.stride * 2, _MAX_STRIDE_SECONDS)
            if self.position >= self.end:
                self.leave_scope()
            return not is_full
        return True

    def narrow(self) -> None:
        self.stride = max(min(self.stride, self.end - self.position) // 4, 1)

    def leave_scope(self) -> None:
        self.scopes.pop()
        self.position, self.stride, self.token = self.start, _MAX_STRIDE_SECONDS, None


@dataclass(slots=True)
class Gap:
    """A time range of one scope that `lane` failed to search, and that is retried by itself."""

    lane: str
    scan: Scan
    error: str = ""
    failures: int = 0
    retry_at: float = 0

    @property
    def scope(self) -> str:
        return self.scan.scopes[0]

    def postpone(self, error: str, source: PullSource, now: float) -> None:
        self.error, self.failures = error, self.failures + 1
        # The search may have been too much for the backend.
        if not self.scan.token:
            self.scan.narrow()
        self.retry_at = now + backoff_seconds(self.failures, source.interval_seconds, LONGEST_BACKOFF_SECONDS)


@dataclass(slots=True)
class Cursor:
    """`earliest` to `reached` has been searched, or is in `scans` or `gaps`. The next sweep starts at `sweep_from`."""

    earliest: int
    reached: int
    sweep_from: int
    scans: dict[str, Scan] = field(default_factory=dict)
    rest_until: dict[str, float] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)

    @classmethod
    def starting(cls, source: PullSource, present: int) -> "Cursor":
        since = _since(source, present)
        earliest = max(since, present - source.lookback_seconds)
        return cls(earliest, max(present, since), earliest)

    def windows_due(self, source: PullSource, now: float, present: int) -> dict[str, tuple[int, int]]:
        """Returns the start and end to search for each lane that is due. `present` is the newest searchable time."""
        windows = {
            "recent": (max(self.reached - OVERLAP_SECONDS, self.earliest), present),
            "sweep": (self.sweep_from, self.reached - OVERLAP_SECONDS),
            "history": (_since(source, present), self.earliest),
        }
        return {
            lane: (start, end)
            for lane, (start, end) in windows.items()
            if start < end and lane not in self.scans and self.rest_until.get(lane, 0) <= now
        }

    def begin(self, lane: str, window: tuple[int, int], scopes: list[str], source: PullSource, now: float) -> None:
        start, end = window
        self.scans[lane] = Scan(list(scopes), start, end, start, source.limit)
        self.rest_until[lane] = now + source.interval_seconds
        if lane == "history":
            self.earliest = start

    def record_gap(self, lane: str, error: str, source: PullSource, now: float) -> None:
        """Records the rest of the current scope as a gap, or adds it to a gap that it touches."""
        scan = self.scans[lane]
        rest = replace(scan, scopes=scan.scopes[-1:])
        scan.leave_scope()
        for gap in self.gaps:
            touches = gap.scan.position <= rest.end and rest.position <= gap.scan.end
            if touches and (gap.lane, gap.scan.scopes) == (lane, rest.scopes):
                position, end = min(gap.scan.position, rest.position), max(gap.scan.end, rest.end)
                gap.scan = replace(gap.scan, position=position, end=end, token=None)
                return
        self.gaps.append(Gap(lane, rest))
        self.gaps[-1].postpone(error, source, now)

    def first_gap(self, *lanes: str, otherwise: int) -> int:
        return min([otherwise, *(gap.scan.position for gap in self.gaps if gap.lane in lanes)])

    def finish(self, lane: str, source: PullSource) -> None:
        scan = self.scans.pop(lane)
        if lane == "recent":
            self.reached = scan.end
        elif lane == "sweep":
            # The sweep began after `scan.end`, so whatever is `lookback_seconds` older than that was there to be found.
            self.sweep_from = max(scan.end - source.lookback_seconds, scan.start)
            self.rest_until[lane] += min(scan.found / _SWEPT_PER_SECOND, source.lookback_seconds)


def _since(source: PullSource, present: int) -> int:
    # Tempo reads a start of 0 as "none given".
    return max(int(read_time(source.since, present)), 1)
