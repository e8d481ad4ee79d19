"""Sends tau-bench's runs to `serve` as a trace for each turn, and checks their verdicts and stitched transcripts.

It uses the real SDK, in both deployment modes, with and without history in the traces. The judges are simulated.

    python -m benchmarks.conversations_served
"""

import json
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from tests.support.cli import Cli
from tests.support.judged_chats import RUBRICS, judge_chats
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import ROOT, wait_for
from tests.support.servers import Postgres, Redis
from tests.support.service import Deployment, judges
from tests.support.tau_bench import has_failed_tool, send_runs, tau_runs
from tests.support.tau_turns import send_turns, unnumbered
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.files.trace_files import read_files


def serve_and_check(folder, runs, mode, history, idle_seconds=20):
    """Raises if a conversation is lost, judged twice or stitched wrongly. Returns the counts."""
    cli = Cli(folder)
    with ExitStack() as stack:
        provider, sink = stack.enter_context(SimulatedProvider(judge_chats)), stack.enter_context(OtlpSink())
        sampling = {"quiet_seconds": idle_seconds / 4, "conversation_idle_seconds": idle_seconds}
        sections = {"rubrics": RUBRICS, "judges": judges(provider), "sampling": sampling, "export": [sink.export()]}
        if mode == "embedded":
            deployment = Deployment(cli, **sections)
            processes = [deployment.serve()]
            exporter = HttpExporter(f"{deployment.url}/v1/traces", timeout=60)
        else:
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis(folder))
            deployment = Deployment(cli, database=postgres.new_database(), broker=redis.url, **sections)
            roles = ["sampler", "worker", "worker", "scheduler"]
            processes = [deployment.serve(role, name=f"{role}-{index}") for index, role in enumerate(roles)]
            exporter = GrpcExporter(deployment.grpc_url, timeout=60)
        for process in processes:
            stack.enter_context(process)
        turn_ids = send_turns(runs, exporter, history=history)
        turns = sum(map(len, turn_ids))
        wait_for(lambda: not deployment.settled(turns, 300).conversations_waiting, "conversations to go idle", 300)
        deployment.settled(turns, 300)
        assert not any("Traceback" in process.output() for process in processes)
        verdicts = cli.json("verdicts", "--rubric", "conversation_success")
        with closing(Database.open(deployment.settings)) as database, database.read() as connection:
            masker = keys.masker(database, deployment.settings)
            stored = samples.get(connection, [verdict["subject_id"] for verdict in verdicts])

    numbers = [int(verdict["conversation_id"].removeprefix("run-")) for verdict in verdicts]
    failed = {number for number, run in enumerate(runs) if has_failed_tool(run)}
    assert len(set(numbers)) == len(numbers) and failed <= set(numbers)
    wholes = _as_one_trace(folder, [runs[number] for number in numbers], deployment.settings)
    for number, verdict, whole in zip(numbers, verdicts, wholes, strict=True):
        assert (verdict["status"], verdict["revision"], verdict["trace_ids"]) == ("scored", 1, turn_ids[number])
        assert verdict["sampling_probability"] == (1 if number in failed else 0.1)
        assert unnumbered(stored[verdict["subject_id"]].trace.transcript) == masker.transcript(whole), number
    exported = Counter(span.trace_id for span in sink.spans if span.name == "evaluate conversation_success")
    assert exported == Counter(turn_ids[number][-1] for number in numbers)
    return {"turns": turns, "with_a_failed_tool": len(failed), "others_judged": len(numbers) - len(failed)}


def _as_one_trace(folder, runs, settings):
    """Returns the transcript that each run has when it is sent as one trace."""
    recorder, file = InMemorySpanExporter(), folder / "whole.pb"
    trace_ids = send_runs(runs, recorder)
    file.write_bytes(encode_spans(recorder.get_finished_spans()).SerializeToString())
    transcripts = {trace.trace_id: trace.reading.transcript for [trace] in read_files([file], settings)}
    return [transcripts[trace_id] for trace_id in trace_ids]


def main():
    runs = tau_runs(ROOT.parent / "shared" / "data")
    for mode, history in product(["embedded", "distributed"], [True, False]):
        with tempfile.TemporaryDirectory() as folder:
            counts = serve_and_check(Path(folder), runs, mode, history)
        print(json.dumps({"mode": mode, "history": history} | counts), flush=True)


if __name__ == "__main__":
    main()
