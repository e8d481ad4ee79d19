import pytest

from exporters.attributes import event_attributes, span_attributes
from judgecore.attributes import write_attributes
from judgecore.feedback import Feedback
from judgecore.settings import Settings
from sampler.feedback.telemetry import EVALUATION_EVENT, feedback_in
from sampler.otlp.fragments import split
from sampler.otlp.records import LogsRequest
from tests.support.pipeline import Pipeline
from tests.support.traces import ROOT, agent_traces, request_of, trace_id
from tests.support.verdict_history import verdict

TARGET = trace_id(1)
COMPLAINT = {"name": "user_feedback", "score.value": 0.0, "explanation": "A zebra complaint."}
DOWN = Feedback(TARGET, "", "down", "A zebra complaint.")


def found(request):
    settings = Settings()
    return feedback_in(request, split(request, settings).fragments, settings.reading)


def under(prefix, fields):
    return {f"{prefix}.{name}": value for name, value in fields.items()}


def spans_of(request):
    return request.resource_spans[0].scope_spans[0].spans


def with_event(attributes):
    request = agent_traces([1])
    write_attributes(spans_of(request)[2].events.add(name=EVALUATION_EVENT).attributes, attributes)
    return request


def logged(attributes, trace=TARGET, name=EVALUATION_EVENT):
    request = LogsRequest()
    record = (
        request.resource_logs.add().scope_logs.add().log_records.add(trace_id=bytes.fromhex(trace), event_name=name)
    )
    write_attributes(record.attributes, attributes)
    return request


def carrier(attributes, key="carrier"):
    ids = {"trace_id": bytes.fromhex(trace_id(key)), "span_id": b"carrier!"}
    request = request_of([ids | {"attributes": {"openinference.span.kind": "EVALUATOR"} | attributes}])
    spans_of(request)[0].links.add(trace_id=bytes.fromhex(TARGET), span_id=bytes.fromhex(ROOT))
    return request


def annotation(prefix="annotations.0.annotation", **fields):
    return under(prefix, {"name": "verdict", "annotator_kind": "HUMAN", "explanation": DOWN.comment} | fields)


EVENT = under("gen_ai.evaluation", COMPLAINT)
FORMS = [
    with_event(EVENT),
    logged(EVENT),
    logged(EVENT | {"event.name": EVALUATION_EVENT}, name=""),
    agent_traces([1], attributes=annotation(label="Thumbs-Down")),
    carrier(annotation("trace.evaluations.0.evaluation", name="helpfulness", score=0)),
    carrier(annotation(label="bad") | {"output.value": DOWN.comment}, key=1),
]


@pytest.mark.parametrize("request_", FORMS)
@pytest.mark.parametrize("database_kind", ["sqlite"], indirect=True)
def test_each_form_gets_the_trace_judged_and_stays_out_of_the_transcript(database, request_):
    assert found(request_) == [DOWN]
    pipeline = Pipeline(database)
    pipeline.decide(request_, agent_traces([1]))
    assert pipeline.sample(TARGET).stratum == "thumbs_down"
    assert "zebra" not in repr(pipeline.sample(TARGET))


def test_feedback_on_a_session_or_without_a_trace_is_about_the_conversation():
    on_session = carrier(annotation("session.annotations.0.annotation", label="bad") | {"session.id": "talk"})
    without_trace = logged(EVENT | {"gen_ai.conversation.id": "talk"}, trace="")
    assert found(on_session) == found(without_trace) == [Feedback("", "talk", "down", DOWN.comment)]


def test_the_link_of_a_span_that_does_the_work_is_not_a_target():
    request = agent_traces([1], attributes=annotation(label="bad"))
    spans_of(request)[0].links.add(trace_id=bytes.fromhex(trace_id("previous turn")), span_id=bytes.fromhex(ROOT))
    assert found(request) == [DOWN]


@pytest.mark.parametrize(
    "request_",
    [
        with_event(under("gen_ai.evaluation", {"name": "relevance", "score.label": "fail"})),
        with_event(under("gen_ai.evaluation", {"name": "user_satisfaction", "score.value": 0.0})),
        with_event(EVENT | {"annotator_kind": "LLM"}),
        with_event(EVENT | {"error.type": "timeout"}),
        with_event(event_attributes(verdict(False, 0, rubric="user_feedback"))),
        carrier(span_attributes(verdict(False, 0, rubric="user_feedback"))),
        carrier(annotation(label="bad", annotator_kind="CODE")),
        carrier(annotation(name="hallucination", score=0)),
        carrier(annotation(name="user_feedback", score=3)),
        logged(EVENT, trace=""),
    ],
)
def test_automatic_or_unclear_results_are_not_feedback(request_):
    assert found(request_) == []
