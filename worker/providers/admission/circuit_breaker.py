"""Stops calls to a judge during an outage, and pauses a judge whose key, credit or model is refused."""

from dataclasses import dataclass

from judgecore.retry import backoff_seconds
from worker.providers.admission.rate_limit import RateLimitState
from worker.providers.responses import CallOutcome, ErrorKind, Failure

OUTAGE_FAILURES = 5
PAUSE_SECONDS = 60


@dataclass(slots=True)
class CircuitBreaker(RateLimitState):
    """All workers share this state. While the breaker is open, single probe calls test whether the judge is back."""

    name: str
    failures: int = 0
    paused_at: float | None = None
    probe_at: float = 0.0
    probes: int = 0
    # This describes the latest failure, until the judge answers again.
    trouble: str | None = None
    failing_since: float | None = None
    alerted: bool = False
    no_batches_until: float = 0.0

    @property
    def is_open(self) -> bool:
        return self.paused_at is not None or self.failures >= OUTAGE_FAILURES

    @property
    def explanation(self) -> str:
        return f"The judge {self.name} {self.trouble}"

    def open_for(self, now: float) -> float:
        return max(self.probe_at - now, 0.0) if self.is_open else 0.0

    def record_start(self, now: float, share_seconds: float) -> None:
        """`share_seconds` is the time that the configured rate limit allots to this call."""
        if share_seconds:
            self.free_at = max(self.free_at, now) + share_seconds
        if self.is_open:
            self._schedule_probe(now)

    def reset(self) -> None:
        self.failures = self.probes = 0
        self.paused_at = None

    def note(self, outcome: CallOutcome, started_at: float, now: float) -> None:
        if not isinstance(outcome, Failure):
            # A slow answer from before the pause says nothing about the key or the credit now.
            if started_at >= (self.paused_at or 0):
                self.reset()
                self.trouble, self.failing_since, self.throttles = None, None, 0
            return
        if outcome.kind is ErrorKind.THROTTLED:
            self.back_off(outcome.retry_after, started_at, now)
        elif outcome.kind is ErrorKind.UNAVAILABLE:
            self.failures += 1
            if self.failures == OUTAGE_FAILURES:
                self._schedule_probe(now)
        elif outcome.kind is ErrorKind.UNAUTHORIZED:
            self.paused_at, self.trouble = now, outcome.detail
            self._schedule_probe(now)
        else:
            return
        self.failing_since = self.failing_since or now
        if self.paused_at is None:
            self.trouble = outcome.detail

    def _schedule_probe(self, now: float) -> None:
        self.probes += 1
        self.probe_at = now + (backoff_seconds(self.probes, 1, 20) if self.paused_at is None else PAUSE_SECONDS)
