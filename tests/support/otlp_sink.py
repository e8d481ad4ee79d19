"""An OTLP receiver, over HTTP and gRPC, that records what it acknowledges."""

import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from sampler.otlp.records import logs_in, spans_in
from tests.support.programs import free_port

_SIGNALS = {
    "traces": ("opentelemetry.proto.collector.trace.v1.TraceService", traces.ExportTraceServiceRequest),
    "logs": ("opentelemetry.proto.collector.logs.v1.LogsService", logs.ExportLogsServiceRequest),
    "metrics": ("opentelemetry.proto.collector.metrics.v1.MetricsService", metrics.ExportMetricsServiceRequest),
}
_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    412: grpc.StatusCode.FAILED_PRECONDITION,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
# gRPC's default, applied to HTTP too.
MAX_BYTES = 4 * 2**20


class OtlpSink:
    """Use as a context manager; `stop()` and `start()` take it away and bring it back on the same ports.

    To make it fail, set `status` to an HTTP status (gRPC gives the matching code), with `retry_after` if wanted.
    `refuses(span)` fails a whole request with `refusal`, and `drops(span)` leaves spans out as a partial success.
    With `spans_per_second` it is slow, and still stores a request whose sender has given up. As `collector` it answers
    an HTTP body over `max_bytes` as the Collector does, with 400 in place of 413.
    """

    def __init__(self):
        self.http_port, self.grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.grpc_url = f"http://127.0.0.1:{self.grpc_port}"
        self.status, self.retry_after, self.refusal = 200, None, 400
        self.refuses = self.drops = lambda span: False
        self.spans_per_second, self.max_bytes, self.collector = None, MAX_BYTES, False
        self._storing = threading.Lock()
        self.attempts = 0
        self.headers = {}
        self.requests = {signal: [] for signal in _SIGNALS}
        self.spans, self.logs = [], []

    def export(self, protocol="http/protobuf", **settings):
        """An entry for the `export` section."""
        endpoint = self.grpc_url if protocol == "grpc" else self.url
        return {"type": "otlp", "endpoint": endpoint, "protocol": protocol} | settings

    def start(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", self.http_port), _Handler)
        self._http.sink = self
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(4), [self._grpc_service(signal) for signal in _SIGNALS])
        self._grpc.add_insecure_port(f"127.0.0.1:{self.grpc_port}")
        self._grpc.start()
        return self

    def stop(self):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(None).wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def receive(self, signal, body, headers):
        """Returns the HTTP status and the response."""
        self.attempts += 1
        self.headers = {name.lower(): value for name, value in headers}
        if self.status != 200:
            return self.status, b""
        request = _SIGNALS[signal][1].FromString(body)
        spans = list(spans_in(request)) if signal == "traces" else []
        if any(len(span.trace_id) != 32 or len(span.span_id) != 16 or self.refuses(span) for span in spans):
            return self.refusal, b""
        if speed := self.spans_per_second:
            with self._storing:
                time.sleep(len(spans) / speed)
        kept = [span for span in spans if not self.drops(span)]
        self.requests[signal].append(request)
        self.spans += kept
        self.logs += logs_in(request) if signal == "logs" else []
        partial = {"rejected_spans": len(spans) - len(kept), "error_message": "dropped"} if kept != spans else None
        return 200, traces.ExportTraceServiceResponse(partial_success=partial).SerializeToString()

    def _grpc_service(self, signal):
        def export(body, context):
            status, response = self.receive(signal, body, context.invocation_metadata())
            if status == 200:
                return response
            if self.retry_after:
                details = Status()
                details.details.add().Pack(RetryInfo(retry_delay={"seconds": self.retry_after}))
                context.set_trailing_metadata([("grpc-status-details-bin", details.SerializeToString())])
            return context.abort(_GRPC_CODES[status], "not taken")

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(_SIGNALS[signal][0], methods)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sink, signal = self.server.sink, self.path.removeprefix("/v1/")
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        if signal not in _SIGNALS:
            status, response = 404, b""
        elif self.headers["content-type"] != "application/x-protobuf":
            status, response = 415, b""
        elif len(body) > sink.max_bytes and sink.collector:
            status, response = 400, Status(code=3, message="http: request body too large").SerializeToString()
        elif len(body) > sink.max_bytes:
            status, response = 413, b""
        else:
            status, response = sink.receive(signal, body, self.headers.items())
        self.send_response(status)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", str(len(response)))
        if status != 200 and sink.retry_after:
            self.send_header("retry-after", str(sink.retry_after))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(response)

    def log_message(self, *_):
        pass
