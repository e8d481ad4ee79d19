from hypothesis import example, given
from hypothesis import strategies as st

from judgecore.compression import zstd
from judgecore.settings import Settings
from sampler.otlp.fragments import split
from sampler.otlp.records import LogsRequest, TraceRequest
from tests.support.traces import agent_spans, request_of


@given(st.integers(0, 20_000))
@example(2**21)
def test_a_fragment_is_the_request_with_only_its_own_traces_spans(length):
    def request(keys):
        spans = [span for key in keys for span in agent_spans(key, answer="x" * length, at=1)]
        whole = TraceRequest(resource_spans=[request_of(spans, name).resource_spans[0] for name in ("shop", "bank")])
        first = whole.resource_spans[0]
        first.scope_spans.add(scope={"name": "other"}, spans=first.scope_spans[0].spans[:], schema_url="of the scope")
        first.schema_url = "of the resource"
        return whole

    fragments = split(request([1, 2]), Settings()).fragments
    assert [TraceRequest.FromString(zstd.decompress(each.body)) for each in fragments] == [request([1]), request([2])]
    assert [each.service for each in fragments] == ["shop", "shop"]


def test_only_log_records_that_are_events_of_a_trace_are_kept():
    trace = {"trace_id": b"t" * 16}
    named = {"key": "event.name", "value": {"string_value": "by attribute"}}
    events = [
        trace | {"event_name": "by field"},
        trace | {"attributes": [named]},
        trace | {"body": {"kvlist_value": {}}},
    ]
    others = [trace | {"body": {"string_value": "An ordinary line."}}, {"event_name": "of no trace"}]
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": "shop"}}]}
    scopes = [{"scope": {"name": "sdk"}, "log_records": events + others}]
    (fragment,), rejected = split(LogsRequest(resource_logs=[{"resource": resource, "scope_logs": scopes}]), Settings())
    assert (fragment.signal, fragment.service, rejected) == ("logs", "shop", 0)
    expected = LogsRequest(resource_logs=[{"scope_logs": [{"scope": {"name": "sdk"}, "log_records": events}]}])
    assert LogsRequest.FromString(zstd.decompress(fragment.body)) == expected
