"""Paces the calls to a judge: by its configured rate limit, and by backing off after a 429."""

from dataclasses import dataclass

from judgecore.retry import backoff_seconds

_BURST_SECONDS = 0.25


@dataclass(slots=True, kw_only=True)
class RateLimitState:
    """Each call moves `free_at` on by its share of the limit. `throttles` counts the 429s since the last reply."""

    free_at: float = 0.0
    throttled_until: float = 0.0
    throttles: int = 0

    def busy_for(self, now: float) -> float:
        return max(self.throttled_until - now, self.free_at - _BURST_SECONDS - now, 0.0)

    def back_off(self, retry_after: float | None, started_at: float, now: float) -> None:
        # Calls that were in flight together count as one 429, so that the wait is not doubled for each of them.
        if started_at >= self.throttled_until:
            self.throttles += 1
        wait = backoff_seconds(self.throttles or 1, 1, 60) if retry_after is None else retry_after
        self.throttled_until = max(self.throttled_until, now + wait)
