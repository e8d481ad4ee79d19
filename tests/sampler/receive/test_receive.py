import asyncio
import base64
import gzip
import json
import shutil
from pathlib import Path

import grpc
import httpx2
import pytest
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from judgecore.compression import zstd
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import buffer, buffer_space, samples
from sampler.receive import intake
from sampler.receive.unpack import Upload
from sampler.side_processes import SideProcesses
from tests.support.certificates import self_signed
from tests.support.cli import Cli
from tests.support.programs import wait_for
from tests.support.servers import Postgres
from tests.support.service import Deployment
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id

MEBIBYTE = 2**20
EMPTY_SPAN = {"attributes": {}}
SAMPLE_ALL = {"successes": 1, "quiet_seconds": 0.1}


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    deployment = Deployment(Cli(tmp_path_factory.mktemp("receiver")), sampling=SAMPLE_ALL, listen={"max_request_mb": 8})
    with deployment.serve("sampler") as process:
        yield deployment
    assert "Traceback" not in process.output()


def transcript(deployment, key):
    database = Database.open(deployment.settings)

    def stored():
        with database.read() as connection:
            return samples.get(connection, [trace_id(key)]).get(trace_id(key))

    return wait_for(stored, "the trace").trace.transcript


def as_json(request):
    document = json_format.MessageToDict(request, use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in {"traceId", "spanId", "parentSpanId"} & span.keys():
            span[key] = base64.b64decode(span[key]).hex().upper()
    return json.dumps(document | {"fromTheFuture": 1}).encode()


@pytest.mark.parametrize("encoding", ["identity", "gzip", "zstd"])
@pytest.mark.parametrize("content_type", ["application/x-protobuf", "application/json; charset=utf-8"])
def test_http_takes_each_format_and_answers_in_it(receiver, content_type, encoding):
    request = agent_traces([key := content_type + encoding])
    body = as_json(request) if "json" in content_type else request.SerializeToString()
    body = {"identity": bytes, "gzip": gzip.compress, "zstd": zstd.compress}[encoding](body)
    response = receiver.post(body, content_type=content_type, content_encoding=encoding)
    assert (response.status_code, response.content) == (200, b"{}" if "json" in content_type else b"")
    assert content_type.startswith(response.headers["content-type"])
    assert transcript(receiver, key).request == f"Where is order {key}?"


def test_grpc_takes_gzip_and_more_than_its_default_size(receiver):
    with grpc.insecure_channel(receiver.grpc_url.removeprefix("http://")) as channel:
        export = TraceServiceStub(channel).Export
        export(agent_traces(["grpc"], answer="word " * (MEBIBYTE // 2)), compression=grpc.Compression.Gzip)
        with pytest.raises(grpc.RpcError) as large:
            export(agent_traces(["larger"], answer="word " * MEBIBYTE), compression=grpc.Compression.Gzip)
        with pytest.raises(grpc.RpcError) as garbage:
            channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(b"\xff\xff")
    assert large.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert garbage.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert transcript(receiver, "grpc").request == "Where is order grpc?"


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"\xff\xff", {}, 400, "not a protobuf ExportTraceServiceRequest"),
        (b"plain", {"content_encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(b"\n\0" * 99)[:12], {"content_encoding": "gzip"}, 400, "not valid gzip"),
        (b"plain", {"content_encoding": "zstd"}, 400, "not valid zstd"),
        (b"", {"content_encoding": "snappy"}, 415, "must be gzip or zstd"),
        (b"", {"content_type": "text/plain"}, 415, "Content-Type must be"),
        (b"", {"origin": "https://example.com"}, 403, "web pages"),
        (bytes(8 * MEBIBYTE + 1), {}, 413, "listen.max_request_mb"),
        (zstd.compress(bytes(64 * MEBIBYTE)) * 160, {"content_encoding": "zstd"}, 413, "over 8 MiB"),
        (request_of([EMPTY_SPAN] * 100_001).SerializeToString(), {}, 413, "100,001 spans"),
        (request_of([EMPTY_SPAN] * 300, service="x" * MEBIBYTE).SerializeToString(), {}, 413, "once for each span"),
        (gzip.compress(bytes(9 * MEBIBYTE)), {"content_encoding": "gzip"}, 413, "over 8 MiB"),
    ],
    ids=lambda value: "" if isinstance(value, bytes | dict) else value,
)
def test_a_bad_request_is_refused_with_its_cause(receiver, body, headers, status, message):
    response = receiver.post(body, **headers)
    assert response.status_code == status
    assert message in Status.FromString(response.content).message


@pytest.mark.parametrize("body", [b"{", b"[1]", b'{"resourceSpans": 3}', b"[" * 100_000], ids=range(4))
def test_bad_json_is_refused_in_json(receiver, body):
    response = receiver.post(body, content_type="application/json")
    assert response.status_code == 400
    assert response.json()["message"].startswith("Cannot read the body")


def test_an_empty_request_succeeds(receiver):
    assert receiver.post(b"").status_code == 200
    assert receiver.post(b"{}", "/v1/logs", content_type="application/json").status_code == 200


def test_spans_with_bad_ids_are_a_partial_success(receiver):
    bad = [span | {"trace_id": bytes(16)} for span in agent_spans("zeros")]
    response = receiver.post(request_of(bad + agent_spans("beside zeros")))
    assert ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans == 3
    assert transcript(receiver, "beside zeros").answer == "It ships today."


def test_text_that_is_not_utf_8_costs_no_trace(receiver):
    request = request_of(agent_spans("latin", answer="cafX") + agent_spans("beside latin"))
    assert receiver.post(request.SerializeToString().replace(b"cafX", b"caf\xe9")).status_code == 200
    assert transcript(receiver, "latin").answer == "caf\ufffd"
    assert transcript(receiver, "beside latin").answer == "It ships today."


def test_a_token_and_tls_guard_both_ports(cli):
    listen = {"ingest_token": "hunter2", "tls": self_signed(cli.folder)}
    deployment = Deployment(cli, listen=listen)
    deployment.url = deployment.url.replace("http", "https")
    credentials = grpc.ssl_channel_credentials(Path(listen["tls"]["certificate"]).read_bytes())
    with (
        deployment.serve("sampler") as process,
        grpc.secure_channel(deployment.grpc_url.removeprefix("http://"), credentials) as channel,
    ):
        assert deployment.post(agent_traces([1])).status_code == 401
        assert deployment.post(agent_traces([1]), authorization="Bearer other").status_code == 401
        assert deployment.post(agent_traces([2]), authorization="Bearer hunter2").status_code == 200
        with pytest.raises(grpc.RpcError) as refused:
            TraceServiceStub(channel).Export(agent_traces([3]))
        TraceServiceStub(channel).Export(agent_traces([4]), metadata=[("authorization", "Bearer hunter2")])
    assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert deployment.status().traces_received == 2
    assert "hunter2" not in process.output()


def test_a_full_buffer_asks_for_a_retry_until_it_has_drained(cli):
    deployment = Deployment(cli, listen={"max_buffer_mb": 1}, sampling={"quiet_seconds": 3, "grace_seconds": 0})
    with deployment.serve("sampler"):
        assert deployment.post(agent_traces([1], answer="x" * MEBIBYTE)).status_code == 200
        refusal = wait_for(lambda: (reply := deployment.post(b"")).is_error and reply, "a refusal")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
        wait_for(lambda: deployment.post(agent_traces([2])).is_success, "room")


def test_a_nearly_full_disk_asks_for_a_retry_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer_space, "_DISK_RESERVE_BYTES", shutil.disk_usage(tmp_path).total)
    database = Database.scratch(tmp_path)
    upload = Upload("traces", agent_traces([1]).SerializeToString())
    with pytest.raises(intake.Overloaded):
        asyncio.run(intake.Intake(database, Settings(), SideProcesses()).accept(upload))
    with database.read() as connection:
        assert buffer.undecided(connection) == 0


def test_with_the_database_away_clients_are_asked_to_retry(cli):
    with Postgres() as postgres:
        deployment = Deployment(cli, database=postgres.new_database(), sampling=SAMPLE_ALL)
        with (
            deployment.serve("sampler") as process,
            grpc.insecure_channel(deployment.grpc_url.removeprefix("http://")) as channel,
        ):
            postgres.stop()
            refusal = deployment.post(agent_traces([1]))
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
            with pytest.raises(grpc.RpcError) as refused:
                TraceServiceStub(channel).Export(agent_traces([1]))
            assert refused.value.code() == grpc.StatusCode.UNAVAILABLE
            assert httpx2.get(f"{deployment.url}/readyz").status_code == 503
            assert httpx2.get(f"{deployment.url}/healthz").status_code == 200
            postgres.start()
            assert deployment.post(agent_traces([1])).status_code == 200
            assert transcript(deployment, 1).answer == "It ships today."
    assert "Traceback" not in process.output()
