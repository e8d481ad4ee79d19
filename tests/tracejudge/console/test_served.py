import httpx2

from tests.support.console import words_of
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider


def test_a_trace_sent_to_serve_is_shown_masked_behind_the_token(cli):
    verdict = reply("fail", justification="It never looked the order up.")
    with SimulatedProvider(lambda _call: verdict) as provider:
        deployment = Deployment(cli, judges=judges(provider), listen={"console_token": "secret"})
        headers = {"Authorization": "Bearer secret"}
        with deployment.serve(), httpx2.Client(base_url=deployment.console_url, headers=headers) as console:
            assert "No verdicts yet" in console.get("/").text
            deployment.post(agent_traces([1], failed=True, request="Where is the order of ada@example.com?"))
            deployment.settled(1)
            address = f"/verdicts/{trace_id(1)}"
            page = words_of(console.get(address))
            assert "Where is the order of" in page
            assert "ada@example.com" not in page
            assert "A tool call failed" in page
            assert address in console.get("/verdicts?q=looked").text
            assert "tracejudge_verdicts" in console.get("/metrics").text
            assert httpx2.get(deployment.console_url + address).status_code == 401
