"""Pulls from Grafana Tempo, with a TraceQL search for ids and then a request for each trace."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from judgecore.attributes import write_attributes
from judgecore.store.ingest.buffer import LONGEST_OPEN_SECONDS
from sampler.otlp.from_protobuf import decode
from sampler.otlp.records import TraceRequest
from sampler.pull.backend import Backend, SearchHit, TracePage, TraceSearch, full_hit
from sampler.reading.content.truncation import PARTIAL

# This is the most that Tempo allows by default.
_SPAN_IDS_PER_TRACE = 100
_STATUS_FIELD = 3


class Tempo(Backend):
    # Tempo silently leaves the newest 30 seconds out of a search.
    delay_seconds = 35
    advice = (
        "By default Tempo cuts every attribute at 2 KB as it stores it, and a trace whose request or answer was cut is "
        "left unscored. Set `distributor.max_attribute_bytes: 0` in Tempo's configuration to keep them whole."
    )

    def search(self, search: TraceSearch) -> TracePage:
        query = {"q": self.source.query, "start": search.start, "end": search.end, "limit": search.limit}
        rows = self.api.json("/api/search", query | {"spss": _SPAN_IDS_PER_TRACE}).get("traces") or ()
        hits, margin = [], LONGEST_OPEN_SECONDS + self.source.lookback_seconds
        # A fetch without times has Tempo search every block, and one with too short a time returns part of a trace.
        times = f"{max(search.start - margin, 1)} {search.end + margin}"
        for row in rows:
            spans = (span for span_set in row.get("spanSets") or () for span in span_set.get("spans") or ())
            # Search drops leading zeros.
            span_ids = frozenset(span["spanID"].zfill(16) for span in spans)
            hits.append(SearchHit(row["traceID"].zfill(32), span_ids, scope=times))
        return TracePage(hits, used=len(rows))

    def fetch(self, scope: str, trace_ids: Sequence[str]) -> list[SearchHit]:
        path = f"/api/v2/traces/{trace_ids[0]}"
        times = dict(zip(("start", "end"), scope.split(), strict=False))
        reply = self.api.get(path, times | {"span_pruning": "false"}, accept="application/protobuf")
        # The reply has the trace in field 1, laid out as an OTLP request is.
        wrapper = decode(BytesValue, reply.body)
        request = decode(TraceRequest, wrapper.value)
        others: Any = UnknownFieldSet(wrapper)
        if any(field.field_number == _STATUS_FIELD and field.data for field in others):
            for by_resource in request.resource_spans:
                write_attributes(by_resource.resource.attributes, {PARTIAL: True})
        return [full_hit(trace_ids[0], request)] if request.resource_spans else []
