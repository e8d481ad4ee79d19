import re
import subprocess

import httpx2

from tests.support.programs import ROOT
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, request_of
from tracejudge.demo.simulated_provider import SimulatedProvider

REFUSED = [
    ({"content": b"{"}, 400, "not valid JSON"),
    ({"json": []}, 400, "one JSON object"),
    ({"json": {"value": "down"}}, 400, "`trace_id` or a `conversation_id`"),
    ({"json": {"trace_id": "abc", "value": ["down"]}}, 400, '"up" or "down"'),
    ({"json": {"trace_id": "order-7", "value": "up"}}, 400, "not a trace id"),
    ({"json": {"trace_id": 7, "value": "up"}}, 400, "`trace_id` must be a string"),
    ({"json": {"traceId": "abc", "value": "up"}}, 400, "'traceId' is not a field"),
    ({"json": {"trace_id": "abc", "value": "up", "comment": "x" * 70_000}}, 413, "64 KiB"),
    ({"headers": {"Authorization": "Bearer wrong"}}, 401, "listen.ingest_token"),
    ({"headers": {"Content-Type": "text/plain"}}, 415, "application/json"),
    ({"headers": {"Origin": "https://shop.example"}}, 403, "web pages"),
]


def test_the_example_in_the_docs_gets_a_passed_over_trace_judged(cli):
    [example] = re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs" / "feedback.md").read_text(), re.DOTALL)
    [example_id] = re.findall("[0-9a-f]{32}", example)
    signed = {"Authorization": "Bearer a-token-for-the-test", "Content-Type": "application/json"}
    with SimulatedProvider(lambda _: reply()) as provider:
        sections = {"listen": {"ingest_token": "a-token-for-the-test"}, "sampling": {"successes": 0}}
        deployment = Deployment(cli, judges=judges(provider, bottom_share=0, audit_share=0), **sections)
        with deployment.serve(), httpx2.Client(base_url=deployment.url, headers=signed, trust_env=False) as client:
            spans = [span | {"trace_id": bytes.fromhex(example_id)} for span in agent_spans(1)]
            deployment.post(request_of(spans), authorization=signed["Authorization"])
            assert deployment.settled(1).verdicts == 0
            command = example.replace("http://localhost:4318", deployment.url)
            command += f" -H 'Authorization: {signed['Authorization']}'"
            subprocess.run(f"{command} --fail --noproxy '*'", shell=True, check=True, capture_output=True)
            assert deployment.settled(1).verdicts == 1
            for spelling in (f"tr-{example_id.upper()}", example_id[:8]):
                repeated = client.post("/v1/feedback", json={"trace_id": spelling, "value": "down"})
                assert repeated.json() == {"trace_id": example_id, "value": "down"}
            for options, status, words in REFUSED:
                response = client.post("/v1/feedback", **options)
                assert (response.status_code, words in response.json()["message"]) == (status, True), response.text
            assert deployment.settled(1).feedback == (0, 1, 0, 0)
    assert len(provider.calls) == 1
    assert "not my order" not in repr(provider.calls)
