"""Real Jaeger and real Phoenix, each with more traces than a page holds, and a restart after every round."""

import time
from dataclasses import replace

import httpx2
import pytest

from sampler.files import read_file
from sampler.otlp.records import spans_in
from sampler.pull import check_source
from sampler.reading import read_trace
from tests.support.jaeger import Jaeger, as_zipkin
from tests.support.phoenix import Phoenix
from tests.support.programs import wait_for
from tests.support.pulling import agent_trace, once_each
from tests.support.query_apis import otlp
from tests.support.service import Deployment, judges, reply
from tracejudge.demo.simulated_provider import SimulatedProvider

pytestmark = pytest.mark.backends


@pytest.fixture
def jaeger(tmp_path):
    def store(spans):
        server.send(list(map(as_zipkin, spans)))
        for span in spans:
            wait_for(lambda span=span: span.span_id in str(server.spans(span.trace_id)), "Jaeger to store")

    with Jaeger(tmp_path) as server:
        yield server.url, store


@pytest.fixture
def phoenix(tmp_path):
    def store(spans):
        in_projects = [
            replace(span, resource={"openinference.project.name": span.resource["service.name"]}) for span in spans
        ]
        body, headers = otlp(in_projects).SerializeToString(), {"content-type": "application/x-protobuf"}
        httpx2.post(f"{server.url}/v1/traces", content=body, headers=headers, timeout=60).raise_for_status()

        def stored():
            rows = [row for project in server.get("/v1/projects") for row in server.spans(project["id"])]
            return {row["context"]["span_id"] for row in rows}

        wait_for(lambda: stored() >= {span.span_id for span in spans}, "Phoenix to store", seconds=120)

    with Phoenix(tmp_path) as server:
        yield server.url, store


@pytest.mark.parametrize("kind", ["jaeger", "phoenix"])
def test_each_trace_arrives_once(request, pulling, kind):
    url, store = request.getfixturevalue(kind)
    now = time.time()
    services = ["shop", "team/billing"]
    spans = [span for n in range(250) for span in agent_trace(n, now - 9000 + n * 35, service=services[n % 2])]
    spans[0].is_error = True
    long_tool, long_root = agent_trace(300, now - 1200, seconds=1200)
    store([*spans, long_tool])
    pull = pulling({"type": kind, "url": url, "since": "1d", "page_size": 40}, now)
    assert "a recent trace was read" in check_source(pull.settings.pull[0])

    pull.turn(rounds=1)
    assert len(pull.spans()) < len(spans)
    pull.turns(3)
    assert once_each(pull.spans()) == once_each(spans)

    verdict = replace(spans[0], span_id="e" * 16, name="evaluate task_success", attributes={"tracejudge.tier": "cheap"})
    store(
        [long_root, replace(verdict, trace_id=spans[-1].trace_id, start_ns=spans[-1].start_ns, end_ns=spans[-1].end_ns)]
    )
    pull.turns(4, every=60)
    assert once_each(pull.spans()) == once_each([*spans, long_tool, long_root])
    assert (pull.state().error, pull.state().waiting, pull.state().skipped) == (None, 0, 0)
    transcript = pull.trace(spans[0].trace_id).transcript
    assert (transcript.request, transcript.answer) == ("Where is order 0?", "It ships on Monday.")
    assert [(call.name, call.failed) for call in transcript.tool_calls] == [("orders", True)]


@pytest.mark.parametrize("kind", ["jaeger", "phoenix"])
def test_serve_judges_each_trace_once_though_it_is_killed_midway(request, cli, kind):
    url, store = request.getfixturevalue(kind)
    now = time.time()
    spans = [span for number in range(300) for span in agent_trace(number, now - 9000 + number * 29)]
    store(spans[:400])
    source = {"type": kind, "url": url, "since": "1d", "page_size": 20, "interval_seconds": 1}
    with SimulatedProvider(lambda call: reply()) as provider:
        deployment = Deployment(cli, judges=judges(provider), sampling={"successes": 1}, pull=[source])
        with deployment.serve() as serve:
            wait_for(lambda: deployment.status().traces_received, "the first traces")
            serve.kill()
        store(spans[400:])
        with deployment.serve():
            status = deployment.settled(300, seconds=150)
    assert (status.traces_received, status.traces_sampled) == (300, 300)
    assert sorted(verdict["trace_id"] for verdict in cli.json("verdicts")) == sorted({span.trace_id for span in spans})


def test_recordings_read_the_same_after_phoenix_has_rewritten_their_attributes(phoenix, pulling, shared_data):
    url, store = phoenix
    names = [
        "agent-evalkit/strands.jsonl.gz",
        "agent-prism/rag_earnings_agent.json",
        "agentevals/helm.json.gz",
        "as_otlp/agent-factory__read_file_errors.json",
        "as_otlp/strands-evals__adk_live.json",
        "as_otlp/strands-evals__openai_agents_genai_live.json",
        "as_otlp/strands-evals__openai_agents_openinference_adot.json",
        "as_otlp/strands-evals__pydantic_ai_live.json",
        "as_otlp/strands-evals__smolagents_live.json",
        "clear/mlflow_f0828.json",
    ]
    now, recordings = time.time(), {}
    for name in names:
        spans = [
            span for request in read_file(shared_data / "traces" / name, pytest.fail) for span in spans_in(request)
        ]
        shift = (int(now) - 7200) * 10**9 - spans[0].start_ns
        recordings[name] = [
            replace(span, start_ns=span.start_ns + shift, end_ns=span.end_ns + shift, resource={"service.name": "shop"})
            for span in spans
        ]
    store([span for spans in recordings.values() for span in spans])
    pull = pulling({"type": "phoenix", "url": url, "since": "1d"}, now)
    pull.turns(2)
    for name, spans in recordings.items():
        pulled, direct = pull.trace(spans[0].trace_id), read_trace(spans, [], pull.settings.reading)
        # Phoenix adds a model name of its own, which may lack the date.
        assert replace(pulled.transcript, model=None) == replace(direct.transcript, model=None), name
