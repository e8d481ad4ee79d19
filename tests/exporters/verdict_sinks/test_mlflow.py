from contextlib import closing
from dataclasses import replace

import httpx2
import pytest

from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from tests.exporters.judged import (
    CHEAP,
    FAILED,
    REASONING,
    escalated,
    plain,
    revisions,
    send,
    send_trace_of,
    sink_settings,
)
from tests.support import live_conversation as live
from tests.support.browser import chromium
from tests.support.mlflow import Mlflow
from tests.support.programs import wait_for

pytestmark = pytest.mark.backends


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with Mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


def spans(mlflow):
    return {"type": "otlp", "endpoint": mlflow.url, "headers": mlflow.headers}


def native(mlflow):
    return {"type": "mlflow", "endpoint": mlflow.url}


def assessments(mlflow, verdict):
    return mlflow.trace(verdict.trace_id)["trace_info"].get("assessments", [])


def test_two_exports_leave_one_assessment_which_the_interface_shows(mlflow, tmp_path):
    verdict = escalated()
    send_trace_of(spans(mlflow), verdict)
    before = mlflow.trace(verdict.trace_id)["trace_info"]
    for entry in [spans(mlflow), native(mlflow)] * 2:
        assert not send(entry, verdict)
    trace = mlflow.trace(verdict.trace_id)
    [assessment] = trace["trace_info"].pop("assessments")
    assert trace["trace_info"] == before
    assert [span["name"] for span in trace["spans"]] == ["support agent", "evaluate task_success"]
    assert (assessment["assessment_name"], assessment["feedback"]) == ("task_success", {"value": False})
    assert (assessment["rationale"], assessment["span_id"]) == (REASONING, verdict.span.span_id)
    assert assessment["source"] == {"source_type": "LLM_JUDGE", "source_id": "simulated-strong"}
    search = {
        "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}],
        "filter": "feedback.task_success = 'false'",
    }
    found = httpx2.post(f"{mlflow.url}/api/3.0/mlflow/traces/search", json=search).json()["traces"]
    assert [each["trace_id"] for each in found] == [f"tr-{verdict.trace_id}"]
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 520})
        page.set_default_timeout(90_000)
        page.goto(f"{mlflow.url}/#/experiments/0/traces")
        page.get_by_role("button", name="Got it").click()
        page.get_by_role("button", name="Close", exact=True).click()
        page.goto(f"{mlflow.url}/#/experiments/0/traces?selectedEvaluationId=tr-{verdict.trace_id}")
        page.get_by_role("button", name="Assess").first.click()
        page.locator("[data-component-id$=toggle-assessment-expanded]").click()
        page.get_by_text(REASONING).first.wait_for()
        page.screenshot(path=tmp_path / "mlflow.png", animations="disabled")


def test_a_verdict_that_beats_its_trace_is_refused_alone_and_taken_later(mlflow):
    early, unscored, graded = plain(), plain(FAILED), plain(replace(CHEAP, label="good", score=0.75))
    for verdict in (unscored, graded):
        send_trace_of(spans(mlflow), verdict)
    assert list(send(native(mlflow), early, unscored, graded)) == [0]
    assert assessments(mlflow, unscored)[0]["feedback"]["error"]["error_code"] == "refusal"
    assert assessments(mlflow, graded)[0]["feedback"] == {"value": 0.75}
    send_trace_of(spans(mlflow), early)
    assert send(native(mlflow), early) == {}
    assert len(assessments(mlflow, early)) == 1


def test_the_checks_notice_a_wrong_address_and_a_missing_experiment(mlflow):
    assert all(verdict_sink(sink_settings(entry)).check() for entry in (spans(mlflow), native(mlflow)))
    with pytest.raises(SinkDown, match="base address"):
        verdict_sink(sink_settings(native(mlflow) | {"endpoint": f"{mlflow.url}/api"})).check()
    with pytest.raises(SinkDown, match="x-mlflow-experiment-id"):
        verdict_sink(sink_settings(spans(mlflow) | {"headers": {}})).check()


@pytest.mark.parametrize(("session", "ours"), [("chat-1", "chat-1"), ("ann@example.com", "[email:0a1b2c3d]")])
def test_a_session_keeps_the_assessment_of_its_latest_revision(mlflow, session, ours):
    turns, (first, second) = revisions(ours)
    for turn in turns:
        send_trace_of(spans(mlflow), turn, session)
    for verdict in (first, replace(first, rubric="other"), second, second):
        assert not send(spans(mlflow), verdict) and not send(native(mlflow), verdict)
    found = {each["assessment_name"]: each for each in assessments(mlflow, turns[0])}
    assert [len(assessments(mlflow, turn)) for turn in turns] == [2, 0, 0]
    assert (found["task_success"]["feedback"], found["other"]["feedback"]) == ({"value": False}, {"value": True})
    assert found["task_success"]["metadata"]["failing_turn"] == "3"
    # MLflow finds all of a session's traces by an assessment only if it takes that for one of the session.
    search = {
        "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}],
        "filter": f"feedback.task_success = 'false' AND metadata.`mlflow.trace.session` = '{session}'",
    }
    traces = httpx2.post(f"{mlflow.url}/api/3.0/mlflow/traces/search", json=search).json()["traces"]
    assert {each["trace_id"] for each in traces} == {f"tr-{turn.trace_id}" for turn in turns}


def test_a_conversation_without_a_session_is_assessed_on_its_last_turn(mlflow):
    turns, verdicts = revisions("in-house")
    assert list(send(native(mlflow), verdicts[0])) == [0]
    for turn in turns:
        send_trace_of(spans(mlflow), turn)
    assert not send(native(mlflow), *verdicts)
    assert [len(assessments(mlflow, turn)) for turn in turns] == [0, 0, 1]


def test_a_live_conversation_leaves_its_latest_score_on_its_session(mlflow, cli):
    def scores():
        found = mlflow.trace(first)["trace_info"].get("assessments", [])
        return [(each["feedback"]["value"], each["metadata"]["mlflow.trace.session"]) for each in found]

    with closing(live.live_conversation(cli, spans(mlflow), native(mlflow))) as turns:
        first, _ = next(turns)
        wait_for(lambda: scores() == [(True, live.SESSION)], "the session's score")
        *_, last = next(turns)
        wait_for(lambda: scores() == [(False, live.SESSION)], "the score to be replaced")
        wait_for(lambda: len(mlflow.trace(last)["spans"]) == 2, "the verdict's span")
