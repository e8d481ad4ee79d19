"""Conversation and user ids, as the pre-scan and the full reading find them."""

import orjson
import pytest

from judgecore.settings import Settings
from judgecore.settings.reading import ReadingSettings
from judgecore.trace import OWN_SCOPE
from sampler.decide.summary import Summarizer, Summary
from sampler.otlp.records import LogRecord
from tests.sampler.reading.spans import DEFAULTS, TRACE, Otel, assistant, prescan, read, span, user

CALL = Otel.model([user("Go")], assistant("Done"))


def ids(spans, logs=(), reading=DEFAULTS):
    seen, trace = prescan(spans, logs, reading), read(spans, logs, reading)
    assert (seen.conversation_id, seen.user_id) == (trace.conversation_id, trace.user_id)
    assert prescan(spans[::-1], logs, reading) == seen
    return seen.conversation_id, seen.user_id


@pytest.mark.parametrize(
    "conversation_key, user_key",
    [
        ("gen_ai.conversation.id", "enduser.id"),
        ("session.id", "user.id"),
        ("gcp.vertex.agent.session_id", "user.id"),
        ("langfuse.session.id", "langfuse.user.id"),
        ("langfuse.observation.metadata.langfuse_session_id", "langfuse.observation.metadata.langfuse_user_id"),
        ("langfuse.trace.metadata.langfuse_session_id", "langfuse.trace.metadata.langfuse_user_id"),
        ("traceloop.association.properties.session_id", "traceloop.association.properties.user_id"),
        ("ai.telemetry.metadata.sessionId", "ai.telemetry.metadata.userId"),
        ("ai.telemetry.metadata.session_id", "ai.telemetry.metadata.userId"),
        ("ai.telemetry.metadata.threadId", "ai.telemetry.metadata.userId"),
        ("langsmith.metadata.thread_id", "langsmith.metadata.user_id"),
        ("langsmith.metadata.session_id", "langsmith.metadata.user_id"),
        ("mlflow.trace.session", "mlflow.trace.user"),
        ("lmnr.association.properties.session_id", "lmnr.association.properties.user_id"),
    ],
)
def test_each_instrumentations_ids_are_read_from_a_model_call_or_a_plain_span(conversation_key, user_key):
    stated = {conversation_key: "c-1", user_key: "ann"}
    assert ids([span(1, {}), span(2, CALL | stated)]) == ("c-1", "ann")
    assert ids([span(1, stated), span(2, CALL)]) == ("c-1", "ann")


@pytest.mark.parametrize("value, text", [('"c-1"', "c-1"), (0, "0"), (42, "42"), ("caf\udce9", "caf?")])
def test_an_id_is_read_as_text(value, text):
    assert ids([span(1, CALL | {"session.id": value})]) == (text, None)


def test_langsmiths_project_and_our_own_spans_name_no_conversation():
    verdict = span(2, {"session.id": "c-1"}, scope=OWN_SCOPE)
    assert ids([span(1, CALL | {"langsmith.trace.session_id": "project"}), verdict]) == (None, None)


def test_an_id_in_a_log_record_counts_where_no_span_has_one():
    record = LogRecord(TRACE, f"{1:016x}", attributes={"gen_ai.conversation.id": "logged"})
    assert ids([span(1, CALL)], [record]) == ("logged", None)
    assert ids([span(1, CALL | {"gen_ai.conversation.id": "c-1"})], [record]) == ("c-1", None)


def test_a_session_outranks_the_id_that_a_framework_gives_to_the_same_span():
    assert ids([span(1, CALL | {"gen_ai.conversation.id": "a-run", "session.id": "c-1"})]) == ("c-1", None)


@pytest.mark.parametrize("outer, inner", [("gen_ai.conversation.id", "session.id"), ("session.id", "session.id")])
def test_a_sub_agents_own_id_does_not_replace_the_conversations(outer, inner):
    spans = [
        span(1, {}),
        span(2, CALL | {outer: "c-1"}, resource={"service.name": "shop"}),
        span(3, Otel.tool("ask", "{}", "Yes"), end=60),
        span(4, CALL | {inner: "a-sub-agent"}, parent=3, resource={"service.name": "refunds"}),
    ]
    assert ids(spans) == ("c-1", None)
    assert prescan(spans).conversation_service == "shop"


@pytest.mark.parametrize("constant", ["default", "Default_Session", "None", "undefined", "0" * 8 + "-0000" * 6])
def test_a_constant_is_no_id_and_is_reported(constant):
    spans = [span(1, {"session.id": constant, "user.id": "anonymous"}), span(2, CALL)]
    assert (ids(spans), prescan(spans).constant_id) == ((None, None), constant)
    spans.append(span(3, {"gen_ai.conversation.id": "c-1"}))
    assert (ids(spans), prescan(spans).constant_id) == (("c-1", None), None)


def test_in_house_keys_outrank_the_built_in_ones_on_any_span():
    reading = ReadingSettings(conversation_keys=["shop.ticket"], user_keys=["shop.customer"])
    spans = [span(1, {"session.id": "browser", "user.id": "staff"}), span(2, CALL | {"shop.ticket": 7})]
    assert ids(spans, reading=reading) == ("7", "staff")
    assert ids([*spans, span(3, {"shop.customer": "ann"})], reading=reading) == ("7", "ann")


def test_the_ids_survive_in_the_stored_summaries():
    spans = [span(2, CALL | {"session.id": "inner", "user.id": "ann"}), span(1, {"session.id": "c-1"}, end=0)]
    stored = [orjson.dumps(Summarizer(Settings()).summarize([one], [])) for one in spans]
    seen = Summary.merged(stored).prescan()
    assert (seen.conversation_id, seen.user_id) == ("c-1", "ann")
