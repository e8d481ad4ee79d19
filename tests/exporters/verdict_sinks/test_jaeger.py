import json

import httpx2
import pytest

from tests.exporters.judged import REASONING, escalated, plain, send, send_trace_of
from tests.support.browser import chromium
from tests.support.jaeger import Jaeger, as_zipkin
from tests.support.programs import wait_for

pytestmark = pytest.mark.backends


def test_a_search_for_failures_finds_the_verdict_span_inside_its_parent(receiver, tmp_path):
    failing, passing = escalated(), plain()
    for verdict in (failing, passing):
        send_trace_of(receiver.export(), verdict)
        send(receiver.export(), verdict)
    with Jaeger(tmp_path) as jaeger, chromium() as browser:
        # The Jaeger that runs here has no OTLP port, so what we sent as OTLP is passed on to its Zipkin one.
        jaeger.send([as_zipkin(span) for span in receiver.spans])
        wait_for(lambda: all(len(jaeger.spans(each.trace_id)) == 2 for each in (failing, passing)), "the spans")
        search = {"service": "support-agent", "tags": json.dumps({"gen_ai.evaluation.score.label": "fail"})}
        [trace] = httpx2.get(f"{jaeger.url}/api/traces", params=search).json()["data"]
        parent, child = sorted(trace["spans"], key=lambda span: span["startTime"])
        assert [(link["refType"], link["spanID"]) for link in child["references"]] == [("CHILD_OF", parent["spanID"])]
        assert child["startTime"] + child["duration"] <= parent["startTime"] + parent["duration"]
        assert {tag["key"]: tag["value"] for tag in child["tags"]}["gen_ai.evaluation.explanation"] == REASONING
        assert not child["warnings"]
        page = browser.new_page()
        page.goto(f"{jaeger.url}/trace/{failing.trace_id}")
        page.get_by_text("evaluate task_success").first.click()
        page.get_by_text(REASONING).first.wait_for(state="attached")
