"""A real Jaeger on free loopback ports. The release on conda-forge predates OTLP, and takes Zipkin JSON."""

import httpx2

from tests.support.programs import Process, free_port, is_listening, program


def as_zipkin(span):
    """A sampler.otlp.Span, for `Jaeger.send`."""
    return {
        "traceId": span.trace_id,
        "id": span.span_id,
        "name": span.name,
        "timestamp": span.start_ns // 1000,
        "duration": (span.end_ns - span.start_ns) // 1000,
        "localEndpoint": {"serviceName": span.resource["service.name"]},
        "tags": {key: str(value) for key, value in span.attributes.items()}
        | ({"error": "true"} if span.is_error else {}),
    } | ({"parentId": span.parent_id} if span.parent_id else {})


class Jaeger(Process):
    """`url` is the query API and UI. `zipkin_url` is the base of POST /api/v2/spans."""

    def __init__(self, folder):
        query, self._zipkin = free_port(), free_port()
        ports = {
            "query.http-server.host-port": query,
            "collector.zipkin.host-port": self._zipkin,
            # These are unused, but would otherwise open on every interface.
            "admin.http.host-port": free_port(),
            "query.grpc-server.host-port": free_port(),
            "collector.grpc-server.host-port": free_port(),
            "collector.http-server.host-port": free_port(),
            "http-server.host-port": free_port(),
            "processor.jaeger-binary.server-host-port": free_port(),
            "processor.jaeger-compact.server-host-port": free_port(),
            "processor.zipkin-compact.server-host-port": free_port(),
        }
        command = [
            program("jaeger-all-in-one", conda="jaeger-all-in-one"),
            "--collector.queue-size=100000",
            *(f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()),
        ]
        # Without JAEGER_DISABLED it traces its own queries, and sends them to the default agent port.
        super().__init__(command, folder / "jaeger.log", port=query, env={"JAEGER_DISABLED": "true"})
        self.url = f"http://127.0.0.1:{query}"
        self.zipkin_url = f"http://127.0.0.1:{self._zipkin}"

    def is_ready(self):
        # /api/v3 is a gateway to the gRPC port, and answers 503 until it has connected.
        is_open = is_listening(self.port) and is_listening(self._zipkin)
        return is_open and httpx2.get(f"{self.url}/api/v3/services").is_success

    def send(self, zipkin_spans):
        """Jaeger stores them a moment after this returns."""
        httpx2.post(f"{self.zipkin_url}/api/v2/spans", json=zipkin_spans).raise_for_status()

    def spans(self, trace_id):
        """The trace's spans in Jaeger's own JSON, or none if it is unknown."""
        reply = httpx2.get(f"{self.url}/api/traces/{trace_id}")
        return [] if reply.status_code == 404 else reply.raise_for_status().json()["data"][0]["spans"]
