from contextlib import closing
from datetime import datetime, timedelta

import httpx2
import pytest

from exporters.sink import SinkDown
from exporters.verdict_sinks import verdict_sink
from tests.exporters.judged import FAILED, REASONING, escalated, plain, revisions, send, send_trace_of, sink_settings
from tests.support import live_conversation as live
from tests.support.browser import chromium
from tests.support.phoenix import Phoenix
from tests.support.programs import wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import ROOT, agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider

pytestmark = pytest.mark.backends


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    with Phoenix(tmp_path_factory.mktemp("phoenix")) as server:
        yield server


def entry(phoenix, kind):
    return {"type": kind, "endpoint": phoenix.url}


def stored(phoenix, *verdicts):
    for verdict in verdicts:
        send_trace_of(entry(phoenix, "otlp"), verdict)
    wait_for(lambda: phoenix.spans("support", trace_id=verdicts[-1].trace_id), "Phoenix to store the traces")


def annotations(phoenix, verdict):
    return phoenix.get("/v1/projects/support/span_annotations", span_ids=verdict.span.span_id)


def times(phoenix, project):
    traces = phoenix.get(f"/v1/projects/{project}/traces", limit=100)
    return {
        each["trace_id"]: [datetime.fromisoformat(each[end]) for end in ("start_time", "end_time")] for each in traces
    }


def test_a_running_service_puts_each_verdict_under_its_span_and_stretches_no_trace(phoenix, cli, protocol):
    project = protocol.replace("/", "-")
    keys = [f"{project} {number}" for number in range(20)]
    request = agent_traces(keys, failed=True)
    request.resource_spans[0].resource.attributes.add(key="openinference.project.name", value={"string_value": project})
    for span in request.resource_spans[0].scope_spans[0].spans:
        # Phoenix wants span ids to differ from trace to trace too.
        span.span_id = span.trace_id[:7] + span.span_id[7:]
        span.parent_span_id = span.parent_span_id and span.trace_id[:7] + span.parent_span_id[7:]
    headers = {"content-type": "application/x-protobuf"}
    httpx2.post(f"{phoenix.url}/v1/traces", content=request.SerializeToString(), headers=headers).raise_for_status()
    wait_for(lambda: len(phoenix.spans(project)) == 60, "Phoenix to store the traces")
    before = times(phoenix, project)
    assert [end - start for start, end in before.values()] == [timedelta(seconds=3)] * 20

    def respond(call):
        return reply("fail", justification=f"Order {next(key for key in keys if f'{key}?' in call.user)} was lost.")

    export = {"type": "otlp", "protocol": protocol, "endpoint": phoenix.grpc_url if protocol == "grpc" else phoenix.url}
    with SimulatedProvider(respond) as provider:
        deployment = Deployment(cli, judges=judges(provider), export=[export])
        with deployment.serve():
            deployment.post(request)
            deployment.settled(20)
    wait_for(lambda: len(phoenix.spans(project)) == 80, "Phoenix to store the verdicts")
    found = {
        span["context"]["trace_id"]: (
            span["name"],
            span["parent_id"],
            span["attributes"]["gen_ai.evaluation.explanation"],
        )
        for span in phoenix.spans(project, span_kind="EVALUATOR")
    }
    assert found == {
        trace_id(key): ("evaluate task_success", trace_id(key)[:14] + ROOT[14:], f"Order {key} was lost.")
        for key in keys
    }
    assert times(phoenix, project) == before


def test_two_exports_leave_one_annotation_which_the_interface_shows(phoenix, tmp_path):
    verdict = escalated()
    stored(phoenix, verdict)
    for kind in ["otlp", "phoenix"] * 2:
        assert not send(entry(phoenix, kind), verdict)
    [annotation] = annotations(phoenix, verdict)
    assert (annotation["name"], annotation["annotator_kind"]) == ("task_success", "LLM")
    assert annotation["result"] == {"label": "fail", "score": 0.0, "explanation": REASONING}
    assert annotation["metadata"]["sampling_probability"] == 0.1
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1900, "height": 620})
        page.set_default_timeout(90_000)
        page.goto(f"{phoenix.url}/redirects/traces/{verdict.trace_id}")
        drawer = page.get_by_test_id("application-drawer-plane")
        drawer.get_by_role("button", name="Annotations").first.click()
        drawer.get_by_text("Table", exact=True).click()
        drawer.get_by_text(REASONING).first.wait_for()
        assert drawer.get_by_text("evaluate task_success").count() == 1
        drawer.get_by_role("dialog").screenshot(path=tmp_path / "phoenix.png", animations="disabled")


def test_a_verdict_that_beats_its_trace_is_refused_alone_and_taken_later(phoenix):
    first, early, unscored = plain(), plain(), plain(FAILED)
    stored(phoenix, first, unscored)
    assert list(send(entry(phoenix, "phoenix"), first, early, unscored)) == [1]
    assert [len(annotations(phoenix, verdict)) for verdict in (first, early, unscored)] == [1, 0, 1]
    assert annotations(phoenix, unscored)[0]["result"]["score"] is None
    stored(phoenix, early)
    assert send(entry(phoenix, "phoenix"), early) == {}
    assert len(annotations(phoenix, early)) == 1


@pytest.mark.parametrize("kind", ["otlp", "phoenix"])
def test_the_check_tells_the_base_address_from_a_pages(phoenix, kind):
    assert "takes" in verdict_sink(sink_settings(entry(phoenix, kind))).check()
    with pytest.raises(SinkDown):
        verdict_sink(sink_settings({"type": kind, "endpoint": f"{phoenix.url}/projects"})).check()


def session_annotations(phoenix, project, session):
    return phoenix.get(f"/v1/projects/{project}/session_annotations", session_ids=session)


@pytest.mark.parametrize(("session", "ours"), [("chat-1", "chat-1"), ("ann@example.com", "[email:0a1b2c3d]")])
def test_a_session_keeps_the_annotation_of_its_latest_revision(phoenix, session, ours):
    turns, (first, second) = revisions(ours)
    for turn in turns:
        send_trace_of(entry(phoenix, "otlp"), turn, session)
    wait_for(lambda: phoenix.spans("support", trace_id=turns[-1].trace_id), "Phoenix to store the traces")
    for verdict, label in (first, "pass"), (second, "fail"), (second, "fail"):
        assert not send(entry(phoenix, "phoenix"), verdict)
        [annotation] = session_annotations(phoenix, "support", session)
        assert annotation["result"]["label"] == label
    assert (annotation["metadata"]["failing_turn"], annotations(phoenix, second)) == (3, [])


def test_a_conversation_without_a_session_is_annotated_on_its_last_turn(phoenix):
    turns, (verdict, _) = revisions("in-house")
    assert list(send(entry(phoenix, "phoenix"), verdict)) == [0]
    stored(phoenix, *turns)
    assert not send(entry(phoenix, "phoenix"), verdict)
    assert len(annotations(phoenix, verdict)) == 1


def test_a_live_conversation_shows_its_latest_score_on_its_session(phoenix, cli, tmp_path):
    def labels():
        return [each["result"]["label"] for each in session_annotations(phoenix, "live", live.SESSION)]

    with closing(live.live_conversation(cli, entry(phoenix, "otlp"), entry(phoenix, "phoenix"))) as turns:
        next(turns)
        wait_for(lambda: labels() == ["pass"], "the session's score")
        trace_ids = next(turns)
        wait_for(lambda: labels() == ["fail"], "the score to be overwritten")
        [span] = wait_for(lambda: phoenix.spans("live", trace_id=trace_ids[2], span_kind="EVALUATOR"), "the span")
    assert span["attributes"]["tracejudge.failing_turn"] == 3
    [session] = phoenix.get("/v1/projects/live/sessions")
    assert {each["trace_id"] for each in session["traces"]} == set(trace_ids)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1900, "height": 620})
        page.set_default_timeout(90_000)
        page.goto(f"{phoenix.url}/redirects/sessions/{live.SESSION}")
        page.get_by_test_id("application-drawer-plane").get_by_text("conversation_success").first.wait_for()
        page.screenshot(path=tmp_path / "phoenix-session.png", animations="disabled")
