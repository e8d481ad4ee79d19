import json
import socket
import stat
from collections import Counter
from contextlib import ExitStack

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter

from sampler.otlp.records import TraceRequest
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.tau_bench import has_failed_tool, send_runs, tau_runs
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider

NO_ESCALATION = {"bottom_share": 0, "audit_share": 0}


@pytest.fixture
def provider():
    with SimulatedProvider(lambda call: reply("fail" if "failed_tool_result" in call.user else "pass")) as running:
        yield running


@pytest.fixture
def sink():
    with OtlpSink() as running:
        yield running


@pytest.mark.parametrize("shape", ["embedded", "distributed"])
def test_tau_bench_goes_from_the_sdk_to_one_verdict_span_a_sampled_trace(
    cli, shared_data, provider, sink, shape, request
):
    sections = {"judges": judges(provider), "sampling": {"quiet_seconds": 3}}
    if shape == "embedded":
        deployment = Deployment(cli, export=[sink.export()], **sections)
        processes = [deployment.serve()]
        exporter = HttpExporter(f"{deployment.url}/v1/traces", timeout=60)
    else:
        database, broker = request.getfixturevalue("postgres").new_database(), request.getfixturevalue("redis").url
        deployment = Deployment(cli, database=database, broker=broker, export=[sink.export("grpc")], **sections)
        roles = ["sampler", "worker", "worker", "scheduler"]
        processes = [deployment.serve(role, name=f"{role}-{index}") for index, role in enumerate(roles)]
        exporter = GrpcExporter(deployment.grpc_url, timeout=60)
    runs = tau_runs(shared_data)
    with ExitStack() as stack:
        for process in processes:
            stack.enter_context(process)
        trace_ids = send_runs(runs, exporter)
        deployment.settled(200)

    verdicts = {verdict["trace_id"]: verdict for verdict in cli.json("verdicts")}
    failed = {key for key, run in zip(trace_ids, runs, strict=True) if has_failed_tool(run)}
    assert len(failed) == 36
    assert {key for key, verdict in verdicts.items() if verdict["stratum"] == "failed_tools"} == failed
    assert len(verdicts) - 36 == pytest.approx(16.4, abs=8)
    for key, verdict in verdicts.items():
        assert (verdict["status"], verdict["sampling_probability"]) == ("scored", 1 if key in failed else 0.1)
    # One run ends on a failed tool call with no answer at all, which fails without a model.
    assert sum(verdict["tier"] == "code" for verdict in verdicts.values()) == 1
    assert Counter(span.trace_id for span in sink.spans) == Counter(list(verdicts))
    for span in sink.spans:
        assert (span.name, span.parent_id) == ("evaluate task_success", verdicts[span.trace_id]["span_id"])
        assert span.attributes["gen_ai.evaluation.explanation"] == verdicts[span.trace_id]["reasoning"]
    [status] = cli.json("status")
    assert [status[key] for key in ("traces_received", "traces_sampled", "verdicts", "pending")] == [
        200,
        len(verdicts),
        len(verdicts),
        0,
    ]
    assert not any("Traceback" in process.output() for process in processes)
    print(f"{shape}: {len(failed)} with a failed tool and {len(verdicts) - 36} of the other 164 were judged")


def test_without_a_key_it_samples_and_later_judges_the_backlog(cli, provider):
    (cli.folder / "worker.py").write_text("raise SystemExit('the user\\'s own worker.py was imported')")
    (cli.folder / "rubrics").mkdir()
    deployment = Deployment(cli)
    with deployment.serve() as process:
        deployment.post(agent_traces(range(5), failed=True))
        wait_for(lambda: deployment.status().judging.jobs == 5, "the backlog")
    assert "ANTHROPIC_API_KEY" in process.output()
    [explained] = cli.json("explain", trace_id(0))
    assert explained["fate"] == "queued"
    assert "No judge is set up" in explained["detail"]
    assert stat.S_IMODE((cli.folder / "tracejudge.db").stat().st_mode) == 0o600

    deployment.configure(judges=judges(provider))
    with deployment.serve():
        assert deployment.settled(5).verdicts == 5


def test_code_checks_alone_need_no_key(cli):
    (cli.folder / "polite.yaml").write_text("description: Is it polite?\ncheck: {not_regex: idiot}")
    deployment = Deployment(cli, rubrics=["./polite.yaml"])
    with deployment.serve() as process:
        deployment.post(agent_traces([1], failed=True))
        assert deployment.settled(1).verdicts == 1
    assert "No judge" not in process.output()


def test_sigterm_finishes_and_exports_the_calls_in_flight(cli, provider, sink):
    provider.respond = lambda call: Answer(reply(), delay=2)
    deployment = Deployment(cli, judges=judges(provider, **NO_ESCALATION), export=[sink.export()])
    process = deployment.serve().start()
    deployment.post(agent_traces(range(5), failed=True))
    wait_for(lambda: len(provider.calls) == 5, "the calls")
    assert process.stop() == 0
    assert (len(sink.spans), len(provider.calls), deployment.status().pending) == (5, 5, 0)


def test_two_serves_on_one_sqlite_file_double_nothing(cli, provider, sink):
    sections = {"judges": judges(provider, **NO_ESCALATION), "export": [sink.export()]}
    first = Deployment(cli, **sections)
    with first.serve(name="first"):
        refusal = cli.run("serve", status=2).stderr
        assert "address already in use" in refusal
        second = Deployment(cli, **sections)
        with second.serve(name="second"):
            for key in range(0, 100, 10):
                for deployment in (first, second):
                    deployment.post(agent_traces(range(key, key + 10), failed=True))
            first.settled(100)
    assert (len(sink.spans), len(provider.calls), first.status().traces_received) == (100, 100, 100)


def test_echoed_judge_calls_and_verdict_spans_cause_no_loop(cli, provider, sink):
    deployment = Deployment(cli, judges=judges(provider), export=[sink.export()], sampling={"successes": 1})
    with deployment.serve():
        deployment.post(agent_traces(range(10), failed=True))
        deployment.settled(10)
        calls = list(provider.calls)
        for number, call in enumerate(calls):
            messages = [{"role": "system", "content": call.system}, {"role": "user", "content": call.user}]
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": json.dumps(messages),
                "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": json.dumps(reply())}]),
            }
            echo = agent_spans(f"echo {number}")[0] | {"name": "litellm_request", "attributes": attributes}
            deployment.post(request_of([echo], service="gateway", scope="gateway"))
        deployment.post(TraceRequest.FromString(b"".join(r.SerializeToString() for r in sink.requests["traces"])))
        status = deployment.settled(10 + len(calls))
    assert (status.verdicts, status.nothing_to_judge, provider.calls) == (10, {"own": len(calls)}, calls)


@pytest.mark.parametrize(
    ("sections", "arguments", "message"),
    [
        ({"listen": {"http": "0.0.0.0:4318"}}, [], "set `listen.ingest_token`"),
        ({"listen": {"console": "0.0.0.0:8318"}}, [], "set `listen.console_token`"),
        ({"export": [{"type": "otlp", "endpoint": "http://localhost:4318"}]}, [], "tracejudge's own `listen.http`"),
        ({"rubrics": ["task_sucess"]}, [], "task_success"),
        ({}, ["--role", "scheduler"], "Add --role worker"),
    ],
)
def test_an_unsafe_or_broken_set_up_is_refused(cli, sections, arguments, message):
    cli.configure(**sections)
    assert message in cli.run("serve", *arguments, status=2, timeout=60).stderr


def test_a_taken_grpc_port_is_named_with_the_way_out(cli):
    deployment = Deployment(cli)
    with socket.create_server(("127.0.0.1", deployment.ports["grpc"]), reuse_port=True):
        message = cli.run("serve", status=2, timeout=60).stderr
    assert f"Cannot listen on 127.0.0.1:{deployment.ports['grpc']}" in message
    assert "listen: {grpc:" in message
