"""Infers when a trace is complete, from its root span and from how long no span has arrived."""

from collections.abc import Mapping

from judgecore.settings.sampling import Sampling
from judgecore.store.ingest.buffer import BufferedTrace
from judgecore.store.ingest.callers import Callers
from sampler.decide.summary import Summary

# A trace waits this long when its root has ended, but work that it started seems to be still running.
_QUIET_PERIODS_WITH_OPEN_SPANS = 12
# A caller's client span ends just after the call does. This gives its exporter time to send it, if it sends to us.
_QUIET_PERIODS_FOR_CALLER = 2


def complete_at(
    due: BufferedTrace,
    summary: Summary,
    sampling: Sampling,
    listening_since: float,
    callers: Mapping[str, Callers] | None = None,
) -> float:
    """Returns when the trace is complete. Time before `listening_since` does not count, as senders may still retry."""
    if due.is_overdue:
        return due.last_seen_at
    return max(due.last_seen_at, listening_since) + _silence_needed(summary, sampling, callers or {})


def _silence_needed(summary: Summary, sampling: Sampling, callers: Mapping[str, Callers]) -> float:
    quiet = sampling.quiet_seconds
    if summary.has_root:
        return quiet * (_QUIET_PERIODS_WITH_OPEN_SPANS if summary.has_open_spans else 1)
    longest = max(sampling.root_wait_seconds, quiet)
    if not summary.has_local_root:
        return longest
    seen = max(callers.get(service, Callers.NEVER_EXPORT) for service in summary.called_services)
    if seen is Callers.EXPORT_LATE:
        return longest
    may_run_on = seen is Callers.EXPORT or summary.has_open_spans
    return min(quiet * (_QUIET_PERIODS_WITH_OPEN_SPANS if may_run_on else _QUIET_PERIODS_FOR_CALLER), longest)
