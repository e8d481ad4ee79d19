"""Pulls from Langfuse through the observations API of version 4, or the older APIs where a server has only those."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import orjson

from sampler.formats import langfuse
from sampler.formats.spans import SpanRow, otlp_id, request_from
from sampler.otlp import from_json
from sampler.pull.api import iso_time
from sampler.pull.backend import Backend, SearchHit, TracePage, TraceSearch, full_hit, hits_in

# Its API description has metadata cut at 200 characters, but its source gives it whole when `io` is asked for too.
_ALL_FIELDS = "core,basic,io,model,metadata,prompt,trace_context"
_OLDER_LIMIT = 100


class Langfuse(Backend):
    traces_per_fetch = 25

    def seconds_per_request(self) -> float | None:
        """Langfuse Cloud has one limit a minute for a whole organization, our scores included. Pulling takes half."""
        return 2 * 60 / self.api.rate_limit if self.api.rate_limit else None

    def search(self, search: TraceSearch) -> TracePage:
        window = {"fromStartTime": iso_time(search.start), "toStartTime": iso_time(search.end)}
        if reply := self._observations(window | {"fields": "core", "limit": search.limit, "cursor": search.token}):
            token = reply["meta"].get("cursor")
        else:
            page = int(search.token or 1)
            paging = {"limit": min(search.limit, _OLDER_LIMIT), "page": page}
            reply = self.api.json("/api/public/observations", window | paging)
            token = str(page + 1) if page < reply["meta"]["totalPages"] else None
        ids = [(row["traceId"], otlp_id(row["id"], 16)) for row in reply["data"] if row["traceId"]]
        return TracePage(hits_in(ids), token)

    def fetch(self, scope: str, trace_ids: Sequence[str]) -> list[SearchHit]:
        condition = {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": trace_ids}
        query = {"fields": _ALL_FIELDS, "limit": self.source.limit, "filter": orjson.dumps([condition]).decode()}
        by_trace = defaultdict(list)
        while reply := self._observations(query):
            for row in reply["data"]:
                by_trace[row["traceId"]].append(row)
            if not reply["meta"].get("cursor"):
                return [self._hit(trace_id, rows) for trace_id, rows in by_trace.items()]
            query["cursor"] = reply["meta"]["cursor"]
        return [hit for trace_id in trace_ids if (hit := self._older_trace(trace_id))]

    def _observations(self, query: SpanRow) -> Any:
        """Returns None if the server lacks this API."""
        reply = self.api.get("/api/public/v2/observations", query, expect=(404,))
        return None if reply.status == 404 else from_json.parse(reply.body)

    def _hit(self, trace_id: str, rows: list[SpanRow]) -> SearchHit:
        request = request_from(_with_app_root(rows), langfuse.span, self.on_bad_record)
        return full_hit(trace_id, request, _is_running(rows))

    def _older_trace(self, trace_id: str) -> SearchHit | None:
        reply = self.api.get(f"/api/public/traces/{quote(trace_id, safe='')}", expect=(404,))
        if reply.status == 404:
            return None
        trace = from_json.parse(reply.body)
        return full_hit(trace_id, langfuse.read(trace, self.on_bad_record), _is_running(trace["observations"]))


def _is_running(rows: list[SpanRow]) -> bool:
    """Langfuse's older SDKs create an observation when it starts, and fill it in when it ends."""
    return any(row["type"] != "EVENT" and not row.get("endTime") for row in rows)


def _with_app_root(rows: list[SpanRow]) -> list[SpanRow]:
    """The SDK marks a span as the root when it leaves the parent, such as an HTTP span, unexported."""
    ids = {row["id"] for row in rows}
    return [
        row | {"parentObservationId": None}
        if row.get("isRootObservation") and row["parentObservationId"] not in ids
        else row
        for row in rows
    ]
