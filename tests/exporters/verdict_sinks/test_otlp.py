from dataclasses import replace

import pytest

from judgecore.trace import OWN_SCOPE
from sampler.otlp.records import read_attributes
from tests.exporters.judged import CHEAP, FAILED, REASONING, escalated, plain, send


def test_a_verdict_is_a_child_span_with_both_tiers_reasoning(receiver, protocol):
    verdict = escalated()
    send(receiver.export(protocol), verdict)
    [span] = receiver.spans
    assert (span.trace_id, span.parent_id, span.span_id) == (verdict.trace_id, verdict.span.span_id, verdict.id)
    assert (span.name, span.scope) == ("evaluate task_success", OWN_SCOPE)
    assert span.attributes == {
        "gen_ai.evaluation.name": "task_success",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.evaluation.explanation": REASONING,
        "gen_ai.response.id": "resp-1",
        "openinference.span.kind": "EVALUATOR",
        "output.value": f"fail: {REASONING}",
        "output.mime_type": "text/plain",
        "evaluations.0.evaluation.name": "task_success",
        "evaluations.0.evaluation.score": 0.0,
        "evaluations.0.evaluation.label": "fail",
        "evaluations.0.evaluation.explanation": REASONING,
        "evaluations.0.evaluation.annotator_kind": "LLM",
        "tracejudge.rubric_version": "1",
        "tracejudge.status": "scored",
        "tracejudge.passed": False,
        "tracejudge.tier": "strong",
        "tracejudge.judge_model": "simulated-strong",
        "tracejudge.confidence": 0.93,
        "tracejudge.escalation": "low_confidence",
        "tracejudge.cheap_model": "simulated-cheap",
        "tracejudge.cheap_label": "pass",
        "tracejudge.cheap_score": 1.0,
        "tracejudge.cheap_confidence": 0.55,
        "tracejudge.cheap_reasoning": "It confirms the refund.",
        "tracejudge.stratum": "success",
        "tracejudge.sampling_probability": 0.1,
        "tracejudge.cost_usd": 0.75,
        "tracejudge.judged_at": verdict.judged_at,
    }


def test_an_unscored_verdict_has_a_cause_and_neither_a_score_nor_an_error_status(receiver):
    send(receiver.export(), plain(FAILED))
    [span] = receiver.spans
    assert span.attributes["error.type"] == "refusal"
    assert not [key for key in span.attributes if "score" in key or "label" in key]
    assert not span.is_error


@pytest.mark.parametrize("start_ns", [0, 5_000_999])
@pytest.mark.parametrize("duration_ns", [0, 1, 1500, 2001, 10**9 + 1])
def test_the_span_is_inside_its_parent_and_takes_none_of_its_time(receiver, start_ns, duration_ns):
    parent = replace(plain().span, start_ns=start_ns, end_ns=start_ns + duration_ns)
    send(receiver.export(), plain(span=parent))
    [span] = receiver.spans
    assert parent.start_ns <= span.start_ns <= span.end_ns <= min(parent.end_ns, span.start_ns + 1000)


def test_each_verdict_goes_under_its_own_traces_resource(receiver):
    resources = [{"openinference.project.name": name, "tenants": [1, 2]} for name in "abab"]
    verdicts = [plain(span=replace(plain().span, resource=resource)) for resource in resources]
    send(receiver.export(), *verdicts)
    assert {span.trace_id: span.resource for span in receiver.spans} == {v.trace_id: v.span.resource for v in verdicts}
    assert len(receiver.requests["traces"][0].resource_spans) == 2


@pytest.mark.parametrize(("kind", "signal"), [("otlp", "traces"), ("otlp_logs", "logs")])
def test_a_second_delivery_is_identical(receiver, kind, signal):
    verdict = escalated()
    send(receiver.export(type=kind), verdict)
    send(receiver.export(type=kind), verdict)
    first, second = receiver.requests[signal]
    assert first == second


def test_nul_is_replaced_and_text_that_only_spells_it_is_kept(receiver):
    send(receiver.export(), plain(replace(CHEAP, reasoning="a\0b \\u0000 \\\0")))
    assert receiver.spans[0].attributes["gen_ai.evaluation.explanation"] == "a\ufffdb \\u0000 \\\ufffd"


def test_the_standard_event_is_about_the_judged_span(receiver, protocol):
    verdict = escalated()
    send(receiver.export(protocol, type="otlp_logs"), verdict)
    [record] = receiver.logs
    assert (record.event_name, record.scope) == ("gen_ai.evaluation.result", OWN_SCOPE)
    assert (record.trace_id, record.span_id) == (verdict.trace_id, verdict.span.span_id)
    assert record.attributes["gen_ai.evaluation.score.label"] == "fail"
    assert record.attributes["gen_ai.evaluation.explanation"] == REASONING
    assert read_attributes(receiver.requests["logs"][0].resource_logs[0].resource.attributes) == verdict.span.resource
