"""Decides when a pulled trace enters the buffer: whole, once it has stopped growing, and with each span only once.

A trace waits in the backend, not in the buffer. So neither a page boundary nor an outage can have it decided in part.
"""

from collections.abc import Callable
from typing import NamedTuple

from opentelemetry.proto.trace.v1 import trace_pb2

from judgecore.settings.pull import PullSource
from judgecore.settings.sampling import Sampling
from judgecore.store.ingest.buffer import BufferedTrace
from judgecore.store.ingest.pulled import Pulled
from judgecore.trace import OWN_SCOPE
from sampler.decide.completion import complete_at
from sampler.decide.summary import Summary, outline
from sampler.formats.spans import SOURCE_PREFIX
from sampler.otlp.records import TraceRequest, messages_in, resources_in, spans_in
from sampler.pull.backend import SearchHit

_LONGEST_GAP_SECONDS = 300


class TraceUpdate(NamedTuple):
    """Holds the trace's new record, and the spans to add to the buffer now, if any."""

    trace: Pulled
    request: TraceRequest | None = None
    has_root: bool = True


def update_trace(
    known: Pulled | None, hit: SearchHit, scope: str, now: float, source: PullSource, sampling: Sampling
) -> TraceUpdate:
    trace = known or Pulled(hit.trace_id, scope, "", "", now, now, now + sampling.quiet_seconds)
    seen, delivered = set(trace.seen.split()), set(trace.delivered.split())
    if not hit.span_ids <= seen:
        trace = trace._replace(
            scope=hit.scope or trace.scope,
            seen=" ".join(seen | hit.span_ids),
            changed_at=now,
            check_at=now + sampling.quiet_seconds,
        )
    if hit.request is None or trace.check_at is None:
        return TraceUpdate(trace)

    request = hit.request
    _keep_only(request, lambda scope, span: not _is_verdict(scope, span))
    spans = list(messages_in(request))
    summary = Summary(
        span_ids=[span.span_id.hex() for span in spans],
        parent_ids=[span.parent_span_id.hex() if any(span.parent_span_id) else "" for span in spans],
    )
    if delivered.issuperset(summary.span_ids):
        return TraceUpdate(trace._replace(check_at=None))
    if not summary.has_root:
        # This decodes every span, which a trace with a root can do without.
        summary = outline(list(spans_in(request)))
    # A trace that is still running waits as long as one without a root.
    so_far = Summary() if hit.is_running else summary
    as_buffered = BufferedTrace(trace.trace_id, trace.first_seen_at, trace.changed_at, bytes=0, decided=False)
    complete = complete_at(as_buffered, so_far, sampling, listening_since=0)
    silence = now - max(span.end_time_unix_nano for span in spans) / 1e9
    is_history = silence > max(source.lookback_seconds, sampling.root_wait_seconds)
    if now < complete and not is_history:
        # The check comes after the next search, which may well return the trace anyway.
        gap = max(min(now - trace.changed_at, complete - now, _LONGEST_GAP_SECONDS), 1.5 * source.interval_seconds)
        return TraceUpdate(trace._replace(check_at=now + gap))

    _keep_only(request, lambda _, span: span.span_id.hex() not in delivered)
    trace = trace._replace(delivered=" ".join(delivered.union(summary.span_ids)), check_at=None)
    return TraceUpdate(trace, request, summary.has_root or summary.has_local_root)


def postponed(trace: Pulled, now: float, source: PullSource) -> Pulled:
    """Reschedules a trace that could not be fetched. The wait doubles, so that it does not delay other traces."""
    gap = max(min(now - trace.changed_at, _LONGEST_GAP_SECONDS), source.interval_seconds)
    return trace._replace(check_at=now + gap)


def _is_verdict(scope: str, span: trace_pb2.Span) -> bool:
    """Recognises our verdict spans even without their scope, which Phoenix, and Jaeger through Zipkin, lose."""
    # An application's span may carry our attributes too, so the name is checked as well.
    keys = (pair.key for pair in span.attributes if not pair.key.startswith(SOURCE_PREFIX))
    has_verdict_name = span.name.startswith("evaluate ")
    return scope == OWN_SCOPE or (has_verdict_name and any(key.startswith(f"{OWN_SCOPE}.") for key in keys))


def _keep_only(request: TraceRequest, wanted: Callable[[str, trace_pb2.Span], bool]) -> None:
    for _, scopes in resources_in(request):
        for by_scope, spans in scopes:
            for index in reversed(range(len(spans))):
                if not wanted(by_scope.scope.name, spans[index]):
                    del spans[index]
