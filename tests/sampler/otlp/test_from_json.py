import base64
import json

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st

from sampler.otlp.from_json import logs_request, parse, trace_request
from sampler.otlp.records import LogsRequest, TraceRequest, spans_in
from tests.support.query_apis import otlp_json

TRACE_ID, SPAN_ID = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"


def with_span(**fields):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": TRACE_ID, "spanId": SPAN_ID} | fields]}]}]}


def with_value(value):
    return with_span(attributes=[{"key": "k", "value": value}])


def only_span(document):
    [span] = spans_in(trace_request(document))
    return span


def fill_every_field(message, depth=0):
    """Each alternative of a value gets an attribute of its own, since only one can be set at a time."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type and field.message_type.name == "KeyValue":
            for alternative in field.message_type.fields_by_name["value"].message_type.fields if depth < 2 else ():
                pair = getattr(message, field.name).add()
                fill_field(pair, pair.DESCRIPTOR.fields_by_name["key"], depth)
                fill_field(pair.value, alternative, depth + 1)
        else:
            fill_field(message, field, depth)
    return message


def fill_field(message, field, depth):
    if field.message_type:
        child = getattr(message, field.name).add() if field.is_repeated else getattr(message, field.name)
        child.SetInParent()
        if depth < 2:
            fill_every_field(child, depth + (field.message_type.name == "AnyValue"))
        return
    size = 16 if field.name == "trace_id" else 8
    samples = {field.TYPE_STRING: "é", field.TYPE_BYTES: b"\xfb" * size, field.TYPE_BOOL: True, field.TYPE_DOUBLE: 0.5}
    value = samples.get(field.type, 2**62 + 1 if field.type in (field.TYPE_FIXED64, field.TYPE_INT64) else 2)
    getattr(message, field.name).append(value) if field.is_repeated else setattr(message, field.name, value)


@pytest.mark.parametrize(("kind", "read"), [(TraceRequest, trace_request), (LogsRequest, logs_request)])
@pytest.mark.parametrize(
    "write", [otlp_json, MessageToDict, lambda message: MessageToDict(message, preserving_proto_field_name=True)]
)
def test_no_field_is_lost_whichever_way_it_is_written(kind, read, write):
    request = fill_every_field(kind())
    assert request.ByteSize() > 700
    assert read(write(request)) == request


@pytest.mark.parametrize("spell", [str.upper, lambda text: base64.urlsafe_b64encode(bytes.fromhex(text)).decode()])
def test_ids_are_read_in_upper_case_and_in_base64(spell):
    span = only_span(with_span(traceId=spell(TRACE_ID), spanId=spell(SPAN_ID), parentSpanId=""))
    assert (span.trace_id, span.span_id, span.parent_id) == (TRACE_ID, SPAN_ID, "")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"intValue": "-9223372036854775808"}, -(2**63)),
        ({"intValue": 7}, 7),
        ({"intValue": 7.0}, 7),
        ({"intValue": "1e3"}, 1000),
        ({"doubleValue": "Infinity"}, float("inf")),
        ({"stringValue": "kept", "fromTheFuture": {"a": 1}}, "kept"),
        ({"stringValue": None}, None),
        ({}, None),
        (None, None),
    ],
)
def test_values_are_read_as_the_specification_allows(value, expected):
    assert only_span(with_value(value)).attributes == {"k": expected}


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ([], "the request: expected an object"),
        ({"resourceSpans": {}}, "resourceSpans: expected a list"),
        (with_span(traceId="abc"), r"resourceSpans\[0\].scopeSpans\[0\].spans\[0\].traceId: expected an id of 32 hex"),
        (with_span(links=[{"spanId": "z" * 16}]), r"links\[0\].spanId: expected an id of 16 hex"),
        (with_span(startTimeUnixNano="-1"), "startTimeUnixNano: not a valid value"),
        (with_span(status={"code": "BROKEN"}), "status.code: "),
        (with_value({"intValue": 1.5}), r"attributes\[0\].value.intValue: expected a whole number"),
        (with_value({"intValue": True}), "expected a whole number"),
        (with_value({"intValue": "1e999999999"}), "expected a whole number"),
        (with_value({"stringValue": 5}), "expected a string"),
        (with_value("plain"), "value: expected an object"),
    ],
)
def test_a_mistake_is_named_with_its_place(document, problem):
    with pytest.raises(ValueError, match=problem):
        trace_request(document)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda value: {"arrayValue": {"values": [value]}},
        lambda v: {"kvlistValue": {"values": [{"key": "k", "value": v}]}},
    ],
)
def test_whatever_nesting_is_accepted_can_be_stored_and_read_back(wrap):
    value = {"stringValue": "deep"}
    with pytest.raises(ValueError, match="nested too deeply"):
        for _ in range(100):
            value = wrap(value)
            TraceRequest.FromString(trace_request(with_value(value)).SerializeToString())


@pytest.mark.parametrize("cut", [rb"\ud83d", b"\xf0\x9f"])
def test_a_cut_character_is_replaced(cut):
    body = json.dumps(with_value({"stringValue": "Hi CUT"})).encode().replace(b"CUT", cut)
    assert only_span(parse(body)).attributes == {"k": "Hi \ufffd"}


@pytest.mark.parametrize("body", [b"", b"{", b"[" * 100_000])
def test_what_is_not_json_is_refused(body):
    with pytest.raises(ValueError, match="JSON"):
        parse(body)


KEYS = "traceId kind name status code attributes key value intValue doubleValue bytesValue arrayValue values events"
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["NaN", "sNaN"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=2),
    max_leaves=5,
)


@given(st.sampled_from(KEYS.split()), ANYTHING)
def test_any_document_is_read_or_refused_with_a_place(key, value):
    for document in (with_span(**{key: value}), with_value({key: value})):
        try:
            assert trace_request(document).resource_spans
        except ValueError as error:
            assert str(error).startswith("resourceSpans[0]")
