"""The rest, each timed through the interface that users call."""

import json
import statistics
import time
from itertools import islice

import orjson

from benchmarks.speed.far_end import FarEnd
from benchmarks.speed.ingest import stored_spans
from benchmarks.speed.load import flood, megabytes
from benchmarks.speed.ways_in import RECORDINGS
from benchmarks.speed.workload import Requests
from exporters.delivery.loop import deliver_once
from exporters.verdict_sinks import verdict_sink
from judgecore.chunks import chunks
from judgecore.store.database import Database
from judgecore.store.queues import outbox
from sampler.otlp.records import TraceRequest
from tests.exporters.judged import escalated, send_trace_of, sink_settings
from tests.support import query_apis
from tests.support.cli import Cli
from tests.support.jaeger import Jaeger, as_zipkin
from tests.support.langfuse_scores import Langfuse
from tests.support.mlflow import Mlflow
from tests.support.otlp_sink import OtlpSink
from tests.support.phoenix import Phoenix
from tests.support.pipeline import Pipeline
from tests.support.programs import wait_for
from tests.support.pulling import Pulling, agent_trace
from tests.support.service import Deployment

_EXPORTS = {
    "Jaeger": "agentevals/helm_3.json.gz",
    "Tempo": "agentevals/tempo_export_with_batches.json",
    "Langfuse": "langfuse/langgraph-python-2025-08-22.json",
    "MLflow": "clear/mlflow_d6010.json",
}


def _seconds(action, *arguments):
    began = time.monotonic()
    action(*arguments)
    return time.monotonic() - began


def start_up(folder):
    deployment = Deployment(Cli(folder))
    deployment.cli.run("status")

    def serve():
        process = deployment.serve()
        seconds = _seconds(process.start)
        process.stop()
        return seconds

    timed = {f"{name} s": lambda name=name: _seconds(deployment.cli.run, name) for name in ("--help", "status")}
    return {
        name: statistics.median(run() for _ in range(5)) for name, run in (timed | {"serve ready s": serve}).items()
    }


def soak(folder, minutes, spans_a_second):
    """The whole embedded pipeline at a steady rate, with retention cut to a minute or two."""
    with FarEnd(folder) as far_end:
        deployment = Deployment(
            Cli(folder),
            judges=far_end.judges("openai"),
            export=[{"type": "otlp", "endpoint": far_end.url}],
            sampling={"quiet_seconds": 10},
            budget={"usd_per_day": 1e6},
            privacy={"transcript_days": 0.001, "decision_days": 0.001, "verdict_days": 0.001},
        )
        with deployment.serve() as process:
            time.sleep(10)
            print(f"  idle: {megabytes(process):.0f} MB", flush=True)
            requests = Requests()
            for minute in range(5, minutes + 1, 5):
                flood(f"{deployment.url}/v1/traces", requests, 300, per_second=spans_a_second / 512)
                size = sum(file.stat().st_size for file in folder.glob("tracejudge.db*")) / 2**20
                verdicts = deployment.status().verdicts
                print(
                    f"  minute {minute}: {megabytes(process):.0f} MB; database {size:.0f} MB; {verdicts:,} verdicts",
                    flush=True,
                )
            return {"peak MB": megabytes(process, "VmHWM")}


def files(folder):
    """`inspect`, start-up included. A backend's export is one real file given 200 times."""
    cli, requests = Cli(folder), [TraceRequest.FromString(body) for body in islice(Requests(), 40)]
    (folder / "traces.pb").write_bytes(b"".join(request.SerializeToString() for request in requests))
    (folder / "traces.jsonl").write_text("\n".join(json.dumps(query_apis.otlp_json(request)) for request in requests))
    inputs = {"OTLP protobuf": (["traces.pb"], 40 * 512), "OTLP JSON Lines": (["traces.jsonl"], 40 * 512)}
    for name, file in _EXPORTS.items():
        spans = sum(trace["spans"] for trace in cli.json("inspect", RECORDINGS / file))
        inputs[name] = ([RECORDINGS / file] * 200, spans * 200)
    return {f"{name} spans/s": spans / _seconds(cli.json, "inspect", *paths) for name, (paths, spans) in inputs.items()}


def pull(folder, traces=2000):
    """From the backend into the buffer. Tempo and Langfuse are stand-ins in this process, so they share its core."""
    now = time.time()
    spans = [span for number in range(traces) for span in agent_trace(number, now - 3000 + number)]
    rates = {}

    def timed(name, source, backend=None):
        pulling = Pulling(f"sqlite:///{folder}/{name}.db", source, now, backend)
        seconds = _seconds(pulling.turns, 3)
        assert len(pulling.spans()) == len(spans), (len(pulling.spans()), pulling.state())
        rates[f"{name} traces/s"] = traces / seconds

    with Jaeger(folder) as jaeger:
        jaeger.send([as_zipkin(span) for span in spans])
        wait_for(lambda: len(jaeger.spans(spans[-1].trace_id)) == 2, "Jaeger")
        timed("Jaeger", {"type": "jaeger", "url": jaeger.url})
    with Phoenix(folder) as phoenix:
        flood(
            f"{phoenix.url}/v1/traces",
            [query_apis.otlp(part).SerializeToString() for part in chunks(spans)],
            300,
            connections=1,
        )
        # Phoenix does not store requests in the order in which it took them.
        wait_for(lambda: stored_spans(folder / "phoenix.db") == len(spans), "Phoenix", 300)
        timed("Phoenix", {"type": "phoenix", "url": phoenix.url})
    for stand_in in (query_apis.Tempo, query_apis.Langfuse):
        with stand_in() as backend:
            backend.add(spans)
            timed(stand_in.__name__, backend.source(), backend)
    return rates


def sinks(folder):
    """From the outbox to the sink's answer. The OTLP receiver and Langfuse are stand-ins in this process."""
    database, rates = Database.scratch(folder), {}

    def timed(name, entry, verdicts):
        with database.write() as connection:
            outbox.add(connection, [name], [outbox.OutboxItem(orjson.dumps(verdict)) for verdict in verdicts], 0)
        sink, began = verdict_sink(sink_settings(entry)), time.monotonic()
        while deliver_once(database, name, sink):
            pass
        rates[f"{name} verdicts/s"] = len(verdicts) / (time.monotonic() - began)
        with database.read() as connection:
            assert not outbox.backlog(connection)

    many = [escalated() for _ in range(5000)]
    with OtlpSink() as receiver, Langfuse(current=True) as langfuse:
        timed("OTLP/HTTP", receiver.export(), many)
        timed("OTLP/gRPC", receiver.export("grpc"), many)
        timed("log event", receiver.export(type="otlp_logs"), many)
        timed("Langfuse", langfuse.entry, many)
    for name, backend in (("phoenix", Phoenix), ("mlflow", Mlflow)):
        with backend(folder) as server:
            for verdict in many[:200]:
                send_trace_of(
                    {"type": "otlp", "endpoint": server.url, "headers": getattr(server, "headers", {})}, verdict
                )
            if name == "phoenix":
                wait_for(lambda server=server: len(server.spans("support")) == 200, "Phoenix")
            timed(backend.__name__, {"type": name, "endpoint": server.url}, many[:200])
    return rates


def offline(folder, items=5000):
    """The whole commands, against the provider that answers in a second. `calibrate` asks both tiers of each item."""
    with FarEnd(folder) as far_end:
        deployment = Deployment(Cli(folder), judges=far_end.judges("openai"), budget={"usd_per_day": 1e6})
        rows = [{"id": n, "input": f"Question {n}?", "output": f"Answer {n}.", "human": n % 2} for n in range(items)]
        (folder / "gold.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pipeline = Pipeline(Database.open(deployment.settings), sampling={"successes": 1})
        for body in islice(Requests(traces_a_request=50), items // 50):
            pipeline.decide(TraceRequest.FromString(body))
        commands = {
            "calibrate": ["calibrate", "gold.jsonl", "--rubric", "task_success"],
            "backfill": ["backfill", "--rubric", "tool_use", "--direct", "--yes"],
        }
        return {f"{name} items/s": items / _seconds(deployment.cli.json, *words) for name, words in commands.items()}
