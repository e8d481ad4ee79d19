"""Stand-ins for the query APIs of Tempo, Langfuse and Jaeger 2, which cannot run here.

Each follows its project's handlers as of August 2026, and refuses what they refuse. `add` takes Span values.
"""

import base64
import json
import math
import random
import threading
from collections import defaultdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from google.protobuf.json_format import MessageToDict
from google.protobuf.wrappers_pb2 import BytesValue

from sampler.formats.spans import request_from
from tests.support.programs import free_port


class Refusal(Exception):
    """The status and the body."""


def otlp(spans):
    def fail(problem):
        raise AssertionError(problem)

    return request_from(spans, lambda span: span, fail)


def otlp_json(request):
    """As the specification has it: hex ids, and numbers for enums."""

    def with_hex_ids(value):
        if isinstance(value, list):
            return [with_hex_ids(item) for item in value]
        if not isinstance(value, dict):
            return value
        ids = {key: base64.b64decode(value[key]).hex() for key in ("traceId", "spanId", "parentSpanId") if key in value}
        return {key: with_hex_ids(item) for key, item in value.items()} | ids

    return with_hex_ids(MessageToDict(request, use_integers_for_enums=True))


class QueryApi:
    """`before(path, query)` may raise Refusal or block. `now` is the server's clock."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.traces = defaultdict(list)
        self.requests = []
        self.before = lambda path, query: None
        self.retry_after = self.rate_limit = None
        self.now = float("inf")

    def add(self, spans):
        for span in spans:
            self.traces[span.trace_id].append(span)

    def source(self, **settings):
        """An entry for the `pull` section."""
        return {"type": self.type, "url": self.url} | settings

    def __enter__(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.api = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Jaeger2(QueryApi):
    """With `spans_per_trace`, a search stops early as it does on Cassandra."""

    type = "jaeger"
    spans_per_trace = None

    def answer(self, path, query, headers):
        if path == "/api/v3/services":
            return {"services": sorted({s.resource["service.name"] for spans in self.traces.values() for s in spans})}
        if path.startswith("/api/v3/traces/"):
            return self._result([path.rpartition("/")[2]])
        if path != "/api/v3/traces":
            raise Refusal(404, "404 page not found")
        start, end = (_nanoseconds(query.get(f"query.start_time_{side}")) for side in ("min", "max"))
        depth = int(query.get("query.search_depth") or query.get("query.num_traces") or 100)
        if start >= end or not 0 < depth <= 100_000:
            raise Refusal(400, {"error": {"httpCode": 400, "message": "invalid times or search depth"}})
        matches = [
            span.trace_id
            for spans in reversed(self.traces.values())
            for span in spans
            if start <= span.start_ns <= end and span.resource["service.name"] == query["query.service_name"]
        ]
        return self._result(
            list(dict.fromkeys(matches[: self.spans_per_trace and depth * self.spans_per_trace]))[:depth]
        )

    def _result(self, trace_ids):
        if not (spans := [span for trace_id in trace_ids for span in self.traces.get(trace_id, ())]):
            raise Refusal(404, {"error": {"httpCode": 404, "message": "No traces found"}})
        return {"result": otlp_json(otlp(spans))}


class Tempo(QueryApi):
    """Traces whose id is in `partial` come back as ones over the size limit do."""

    type = "tempo"
    max_attribute_bytes = 2048
    partial = ()

    def answer(self, path, query, headers):
        if path == "/api/search":
            return self._search(query)
        if not path.startswith("/api/v2/traces/"):
            raise Refusal(404, "404 page not found")
        trace_id = path.rpartition("/")[2].zfill(32)
        start, end = int(query.get("start", 0)), int(query.get("end", 2**32))
        if end <= start:
            raise Refusal(400, "http parameter start must be before end")
        # Here each span has a block of its own, so that a time that is too short shows.
        spans = self.traces.get(trace_id, ())
        request = otlp([span for span in spans if span.start_ns <= end * 1e9 and span.end_ns >= start * 1e9])
        if headers["accept"] != "application/protobuf":
            return {"trace": MessageToDict(request)}
        status = b"\x18\x01" if trace_id in self.partial else b""
        return BytesValue(value=self._cut(request)).SerializeToString() + b"\x12\x02\x08\x07" + status

    def _search(self, query):
        if not all(query.get(name, "1").isdecimal() for name in ("start", "end", "limit", "spss")):
            raise Refusal(400, "invalid number")
        start, end, limit = int(query["start"]), int(query["end"]), int(query.get("limit", 20))
        span_ids = int(query.get("spss", 3))
        if end <= start or end - start > 168 * 3600 or not 0 < limit <= 262_144 or span_ids > 100:
            raise Refusal(400, "range, limit or spans per span set out of bounds")
        if query["q"].replace(" ", "") != "{}":
            raise Refusal(400, "invalid TraceQL query")
        end = min(end, self.now - 30)
        hits = []
        for trace_id, spans in self.traces.items():
            if matched := [span for span in spans if span.start_ns <= end * 1e9 and span.end_ns >= start * 1e9]:
                span_set = {"spans": [{"spanID": span.span_id} for span in matched[:span_ids]], "matched": len(matched)}
                hits.append({"traceID": trace_id.lstrip("0"), "spanSets": [span_set]})
        # Tempo returns whichever it finds first.
        random.Random(len(self.requests)).shuffle(hits)
        return {"traces": hits[:limit], "metrics": {}} if hits else {"metrics": {}}

    def _cut(self, request):
        """Tempo cuts bytes, even inside a character, which Python's protobuf will not write. So it is patched in."""
        patches = {}
        for scope in (scope for resource in request.resource_spans for scope in resource.scope_spans):
            for pair in (pair for span in scope.spans for pair in span.attributes):
                if 0 < self.max_attribute_bytes < len(text := pair.value.string_value.encode()):
                    pair.value.string_value = f"<{len(patches)}>".ljust(self.max_attribute_bytes, "#")
                    patches[pair.value.string_value.encode()] = text[: self.max_attribute_bytes]
        body = request.SerializeToString()
        for placeholder, text in patches.items():
            body = body.replace(placeholder, text)
        return body


_LANGFUSE_FIELDS = {
    "core": ("id", "traceId", "startTime", "endTime", "parentObservationId", "type"),
    "basic": ("name", "level", "statusMessage", "isRootObservation"),
    "io": ("input", "output"),
    "metadata": ("metadata",),
}


class Langfuse(QueryApi):
    """Version 4. A span with `end_ns` 0 is still running, and one with the attribute `app_root` is marked a root.

    With `rate_limit` it is Langfuse Cloud: so many requests pass in the minute that the first of them starts.
    """

    type = "langfuse"
    _minute_ends_at = _used = 0

    def admits(self):
        """Uses up a request, as one for scores does too."""
        if self.now >= self._minute_ends_at:
            self._minute_ends_at, self._used = self.now + 60, 0
        self._used += 1
        self.retry_after = math.ceil(self._minute_ends_at - self.now)
        return self._used <= self.rate_limit

    def source(self, **settings):
        return super().source(public_key="pk-lf-public", secret_key="sk-lf-secret") | settings

    def answer(self, path, query, headers):
        if headers["authorization"] != "Basic " + base64.b64encode(b"pk-lf-public:sk-lf-secret").decode():
            raise Refusal(401, {"message": "Invalid credentials"})
        if self.rate_limit and not self.admits():
            raise Refusal(429, "429 - rate limit exceeded")
        return self._route(path, query)

    def _route(self, path, query):
        if path != "/api/public/v2/observations":
            raise Refusal(404, {"message": "Not found"})
        limit = int(query.get("limit", 50))
        if limit > 1000 or query.get("parseIoAsJson") == "true":
            raise Refusal(400, {"message": "Invalid request data"})
        rows = self._rows(query)
        if "cursor" in query:
            try:
                last = json.loads(base64.b64decode(query["cursor"]))
                rows = [row for row in rows if _order(row) < last]
            except (ValueError, TypeError):
                raise Refusal(400, {"message": "Invalid cursor format"}) from None
        groups = {"core", *query.get("fields", "basic").split(",")}
        page = [{key: row[key] for group in groups for key in _LANGFUSE_FIELDS.get(group, ())} for row in rows[:limit]]
        more = len(rows) > limit
        return {
            "data": page,
            "meta": {"cursor": base64.b64encode(json.dumps(_order(page[-1])).encode()).decode()} if more else {},
        }

    def _rows(self, query):
        start = _nanoseconds(query["fromStartTime"]) if "fromStartTime" in query else 0
        end = _nanoseconds(query["toStartTime"]) if "toStartTime" in query else 2**63
        trace_ids = list(self.traces)
        for condition in json.loads(query.get("filter", "[]")):
            kind = (condition["type"], condition["column"], condition["operator"])
            if kind != ("stringOptions", "traceId", "any of") or not condition["value"]:
                raise Refusal(400, {"message": "Invalid request data"})
            trace_ids = condition["value"]
        spans = [
            span for trace_id in trace_ids for span in self.traces.get(trace_id, ()) if start <= span.start_ns < end
        ]
        return sorted(map(self._row, spans), key=_order, reverse=True)

    def _row(self, span):
        attributes = dict(span.attributes)
        return {
            "id": span.span_id,
            "traceId": span.trace_id,
            "startTime": _iso(span.start_ns),
            "endTime": _iso(span.end_ns) if span.end_ns else None,
            "parentObservationId": span.parent_id or None,
            "isRootObservation": not span.parent_id or "app_root" in attributes,
            "type": {"AGENT": "AGENT", "TOOL": "TOOL"}.get(attributes.get("openinference.span.kind"), "SPAN"),
            "name": span.name,
            "level": "ERROR" if span.is_error else "DEFAULT",
            "statusMessage": span.status_message,
            "input": attributes.pop("input.value", None),
            "output": attributes.pop("output.value", None),
            "metadata": self._metadata(
                attributes=attributes, resourceAttributes=span.resource, scope={"name": span.scope}
            ),
        }

    def _metadata(self, **groups):
        return {f"{group}.{key}": value for group, entries in groups.items() for key, value in entries.items()}


class Langfuse3(Langfuse):
    def _route(self, path, query):
        if path == "/api/public/observations":
            limit, page = int(query.get("limit", 50)), int(query.get("page", 1))
            if limit > 100 or page < 1:
                raise Refusal(400, {"message": "Invalid request data"})
            rows = self._rows(query)
            return {"data": rows[(page - 1) * limit : page * limit], "meta": {"totalPages": -(-len(rows) // limit)}}
        if not (spans := self.traces.get(trace_id := unquote(path.removeprefix("/api/public/traces/")))):
            raise Refusal(404, {"message": "Not found"})
        return {"id": trace_id, "timestamp": _iso(spans[0].start_ns), "observations": list(map(self._row, spans))}

    def _metadata(self, **groups):
        return groups


def _order(row):
    return [row["startTime"], row["traceId"], row["id"]]


def _iso(nanoseconds):
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _nanoseconds(text):
    if not text or not (moment := datetime.fromisoformat(text)).tzinfo:
        raise Refusal(400, "expected an RFC 3339 time")
    return int(moment.timestamp()) * 10**9


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server.api, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        api.requests.append((url.path, self.headers))
        try:
            api.before(url.path, query)
            status, body = 200, api.answer(url.path, query, self.headers)
        except Refusal as refusal:
            status, body = refusal.args
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        if status == 429 and api.retry_after:
            self.send_header("retry-after", str(api.retry_after))
        if status == 429 and api.rate_limit:
            self.send_header("x-ratelimit-limit", str(api.rate_limit))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
