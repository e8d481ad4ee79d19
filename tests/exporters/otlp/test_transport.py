import pytest

from exporters.otlp.transport import OtlpTransport
from exporters.sink import NotServed, PartlyDropped, Refused, RequestTooLarge, SinkDown
from judgecore.attributes import write_attributes
from sampler.otlp.records import TraceRequest
from tests.exporters.judged import sink_settings
from tests.support.certificates import self_signed
from tests.support.service import Deployment


def request(*sizes):
    """A span of each size, two to a resource."""
    built = TraceRequest()
    for number, size in enumerate(sizes):
        if number % 2 == 0:
            by_resource = built.resource_spans.add()
            write_attributes(by_resource.resource.attributes, {"service.name": f"service {number}"})
            spans = by_resource.scope_spans.add(scope={"name": f"scope {number}"}).spans
        span = spans.add(trace_id=b"t" * 16, span_id=b"%8d" % number, name=f"span {number}")
        write_attributes(span.attributes, {"text": "x" * size})
    return built


def transport(receiver, protocol="http/protobuf", **settings):
    return OtlpTransport(sink_settings(receiver.export(protocol, **settings)))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_request_arrives_unchanged_with_the_configured_headers(receiver, protocol, compression):
    sent = request(10, 20, 30)
    headers = {"X-Scope-OrgID": 7, "Authorization": "Bearer key\n"}
    transport(receiver, protocol, compression=compression, headers=headers).send("traces", sent.SerializeToString())
    assert receiver.requests["traces"] == [sent]
    assert (receiver.headers["x-scope-orgid"], receiver.headers["authorization"]) == ("7", "Bearer key")


@pytest.mark.parametrize("status", [401, 429, 500, 503])
def test_a_receivers_own_trouble_stops_the_queue_without_a_retry_of_ours(receiver, protocol, status):
    receiver.status = status
    with pytest.raises(SinkDown):
        transport(receiver, protocol).send("traces", request(1, 1).SerializeToString())
    assert receiver.attempts == 1


def test_the_wait_that_a_receiver_asks_for_is_passed_on(receiver, protocol):
    receiver.status, receiver.retry_after = 429, 7
    with pytest.raises(SinkDown) as down:
        transport(receiver, protocol).send("traces", request(1).SerializeToString())
    assert down.value.retry_after == 7


def test_a_signal_that_is_not_served_is_told_from_an_outage(receiver, protocol):
    receiver.status = 404
    with pytest.raises(NotServed):
        transport(receiver, protocol).check("logs")


def test_bad_content_is_a_refusal(receiver, protocol):
    receiver.refuses = lambda span: span.name == "span 1"
    with pytest.raises(Refused):
        transport(receiver, protocol).send("traces", request(1, 1).SerializeToString())


def test_a_partial_success_is_reported_and_not_sent_again(receiver, protocol):
    receiver.drops = lambda span: span.name != "span 1"
    with pytest.raises(PartlyDropped, match="'dropped'") as loss:
        transport(receiver, protocol).send("traces", request(1, 1, 1).SerializeToString())
    assert (loss.value.items, receiver.attempts) == (2, 1)


def test_a_request_over_the_receivers_limit_is_told_from_bad_content(receiver, protocol):
    with pytest.raises(RequestTooLarge):
        transport(receiver, protocol).send("traces", request(5_000_000).SerializeToString())


@pytest.mark.parametrize(("ending", "path"), [("/v1/traces", ""), ("", "/v1/traces")])
def test_a_path_is_for_the_sinks_own_signal_alone(receiver, ending, path):
    both = transport(receiver, endpoint=receiver.url + ending, path=path)
    both.check("traces"), both.check("logs")
    assert [len(receiver.requests[signal]) for signal in ("traces", "logs")] == [1, 1]


@pytest.mark.parametrize("ending", ["", "/", "/v1/traces", "/v1/traces/"])
def test_the_endpoint_may_be_the_base_or_the_whole_address(receiver, ending):
    transport(receiver, endpoint=receiver.url + ending).send("traces", request(1).SerializeToString())
    assert len(receiver.spans) == 1


def test_the_check_sends_no_span_and_notices_a_receiver_that_is_away(receiver, protocol):
    checked = transport(receiver, protocol, headers={"authorization": "hunter2"})
    assert "takes OTLP traces" in checked.check()
    assert receiver.spans == []
    receiver.stop()
    with pytest.raises(SinkDown, match=r"127\.0\.0\.1") as down:
        checked.check()
    assert "hunter2" not in str(down.value)


def test_the_other_protocols_port_is_not_taken_for_a_receiver(receiver, protocol):
    other = receiver.url if protocol == "grpc" else receiver.grpc_url
    with pytest.raises(SinkDown):
        transport(receiver, protocol, endpoint=other).check()


def test_a_private_authority_is_trusted_only_when_it_is_named(cli):
    tls = self_signed(cli.folder)
    deployment = Deployment(cli, listen={"tls": tls})
    with deployment.serve("sampler"):
        for protocol, url in [("http/protobuf", deployment.url), ("grpc", deployment.grpc_url)]:
            entry = {"type": "otlp", "protocol": protocol, "endpoint": url.replace("http", "https")}
            assert "takes" in OtlpTransport(sink_settings(entry | {"certificate": tls["certificate"]})).check()
            with pytest.raises(SinkDown, match=r"(?i)certificate|handshake"):
                OtlpTransport(sink_settings(entry)).check()
