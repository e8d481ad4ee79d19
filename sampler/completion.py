"""When a trace counts as complete. No span says so; it is inferred from the root and from silence."""

from judgecore.settings.sampling import Sampling
from judgecore.store.buffer import Due
from sampler.summary import Summary

# How many quiet periods to allow when the root has ended but work that it started seems to be running on.
_PATIENCE_WITH_OPEN_SPANS = 12


def complete_at(due: Due, summary: Summary, sampling: Sampling, listening_since: float) -> float:
    """Silence counts only from `listening_since`, since spans sent while we were away are still being retried."""
    if not summary.has_root:
        wait = max(sampling.root_wait_seconds, sampling.quiet_seconds)
    elif summary.has_open_spans:
        wait = sampling.quiet_seconds * _PATIENCE_WITH_OPEN_SPANS
    else:
        wait = sampling.quiet_seconds
    if due.is_overdue:
        return due.last_seen_at
    return max(due.last_seen_at, listening_since) + wait
