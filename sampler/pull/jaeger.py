"""Pulls from Jaeger through /api/v3, the one query API that both Jaeger 1 and the newest Jaeger 2 serve."""

from collections import defaultdict
from collections.abc import Sequence

from sampler.otlp import from_json
from sampler.otlp.records import TraceRequest, messages_in
from sampler.pull.api import BackendResponse, SourceError, iso_time
from sampler.pull.backend import Backend, SearchHit, TracePage, TraceSearch, full_hit

# Jaeger traces its own queries, so reading these would make more of them.
_ITS_OWN_SERVICES = frozenset({"jaeger", "jaeger-query", "jaeger-all-in-one"})
# On Cassandra a search stops at this many spans for each trace that was asked for, however few traces they make.
_SPANS_PER_TRACE = 3
# Jaeger answers 404 when it finds nothing, except that Jaeger 1 answers 500 for an unknown trace id.
_NOT_FOUND_STATUSES = (404, 500)


class Jaeger(Backend):
    def scopes(self) -> list[str]:
        found = self.source.services or set(self.api.json("/api/v3/services").get("services") or ()) - _ITS_OWN_SERVICES
        return sorted(found)

    def search(self, search: TraceSearch) -> TracePage:
        query = {
            "query.service_name": search.scope,
            "query.start_time_min": iso_time(search.start),
            "query.start_time_max": iso_time(search.end),
            # Some releases know only one of these names.
            "query.num_traces": search.limit,
            "query.search_depth": search.limit,
            "query.raw_traces": "true",
        }
        traces = self._traces(self.api.get("/api/v3/traces", query, expect=_NOT_FOUND_STATUSES))
        window = range(search.start * 10**9, search.end * 10**9 + 1)
        spans = sum(span.start_time_unix_nano in window for trace in traces.values() for span in messages_in(trace))
        hits = [full_hit(*trace) for trace in traces.items()]
        return TracePage(hits, used=max(len(traces), spans // _SPANS_PER_TRACE))

    def fetch(self, scope: str, trace_ids: Sequence[str]) -> list[SearchHit]:
        reply = self.api.get(f"/api/v3/traces/{trace_ids[0]}", {"raw_traces": "true"}, expect=_NOT_FOUND_STATUSES)
        return [full_hit(*trace) for trace in self._traces(reply).items()]

    def _traces(self, reply: BackendResponse) -> dict[str, TraceRequest]:
        """Jaeger 1 streams a line for each trace, and Jaeger 2 mixes all traces in one."""
        traces: dict[str, TraceRequest] = defaultdict(TraceRequest)
        if reply.status != 200 and not reply.body.startswith(b'{"error"'):
            raise self.api.refusal(reply)
        for line in reply.body.splitlines():
            document = from_json.parse(line)
            if "result" in document:
                _sort_into(traces, from_json.trace_request(document["result"], self.on_bad_record))
            elif (message := document["error"]["message"]).lower() not in ("no traces found", "trace not found"):
                raise SourceError(f"{self.api.origin} answered {reply.status}: {message[:200]!r}", reply.status)
        return traces


def _sort_into(traces: dict[str, TraceRequest], mixed: TraceRequest) -> None:
    for by_resource in mixed.resource_spans:
        for by_scope in by_resource.scope_spans:
            by_trace = defaultdict(list)
            for span in by_scope.spans:
                by_trace[span.trace_id.hex()].append(span)
                # Jaeger 1 leaves an event's name among its attributes.
                for event in span.events:
                    names = (pair.value.string_value for pair in event.attributes if pair.key == "event")
                    event.name = event.name or next(names, "")
            for trace_id, spans in by_trace.items():
                copy = traces[trace_id].resource_spans.add(resource=by_resource.resource)
                copy.scope_spans.add(scope=by_scope.scope, spans=spans)
