"""Tries each limit from both sides on a `serve` whose memory is capped, and how cost grows with size.

python -m benchmarks.limits [--backlog]
"""

import gzip
import json
import random
import resource
import sys
import time
from contextlib import closing

from benchmarks.speed import judging
from benchmarks.speed.load import in_new_folder, megabytes
from benchmarks.speed.workload import Requests, prose
from judgecore.attributes import write_attributes
from judgecore.chunks import chunks
from judgecore.compression import zstd
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs
from rubrics.loader import load_rubrics
from sampler.otlp.records import TraceRequest
from tests.support.cli import Cli
from tests.support.pipeline import Pipeline
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider

MIB = 2**20
MEMORY_CAP = 2048 * MIB
TIME_CAP_SECONDS = 90
BACKLOG_TRACES = 400
BACKLOG_MOST_MB = 700


def long_trace(key, spans):
    root, tool, chat = agent_spans(key)
    tools = (tool | {"span_id": b"tool" + index.to_bytes(4)} for index in range(spans - 2))
    return [request_of(part) for part in chunks([*tools, chat, root], 10_000)]


def heavy_trace(key, requests, repeats=True):
    """Each request holds 60 MiB: four tool results of 15 MiB, all the same span unless `repeats` is off."""
    root, tool, chat = agent_spans(key)
    tool["attributes"]["gen_ai.tool.call.result"] = prose(random.Random(1), MIB) * 15
    tools = [tool if repeats else tool | {"span_id": b"tool" + index.to_bytes(4)} for index in range(4 * requests)]
    return [*map(request_of, chunks(tools, 4)), request_of([chat, root])]


def nested(depth):
    request, value = agent_traces([f"nested {depth}"]), "leaf"
    for _ in range(depth):
        value = {"inner": value}
    write_attributes(request.resource_spans[0].scope_spans[0].spans[0].attributes, {"deep": value})
    return [request]


def plain_spans(count, service="shop"):
    spans = ({"trace_id": (n + 1).to_bytes(16), "span_id": b"one span", "attributes": {}} for n in range(count))
    return [request_of(spans, service)]


def many_segments(count):
    return [request_of([span for n in range(count) for span in agent_spans(n, attributes={"feature": f"f{n}"})[:1]])]


# What is sent, its headers, the status of the last request, and the first verdict's status or error code.
CASES = {
    "request of 60 MiB": (lambda: heavy_trace("one", 1), {}, 200, "scored"),
    "request of 65 MiB": (lambda: [bytes(65 * MIB)], {}, 413, None),
    "gzip of 4 GiB": (lambda: [gzip.compress(bytes(64 * MIB)) * 64], {"content_encoding": "gzip"}, 413, None),
    "zstd of 64 GiB": (lambda: [zstd.compress(bytes(64 * MIB)) * 1024], {"content_encoding": "zstd"}, 413, None),
    "request of 100,000 traces": (lambda: plain_spans(100_000), {}, 200, None),
    "request of 100,001 spans": (lambda: plain_spans(100_001), {}, 413, None),
    "1 MiB resource over 250 traces": (lambda: plain_spans(250, "x" * MIB), {}, 200, None),
    "1 MiB resource over 50,000 traces": (lambda: plain_spans(50_000, "x" * MIB), {}, 413, None),
    "maps 30 deep": (lambda: nested(30), {}, 200, "scored"),
    "maps 40 deep": (lambda: nested(40), {}, 400, None),
    "JSON a million deep": (lambda: [b"[" * 10**6], {"content_type": "application/json"}, 400, None),
    "JSON text a million deep in a span": (
        lambda: [agent_traces([1], attributes={"gen_ai.input.messages": "[" * 10**6 + json.dumps("x") + "]" * 10**6})],
        {},
        200,
        "scored",
    ),
    "trace of 50,000 spans": (lambda: long_trace("long", 50_000), {}, 200, "scored"),
    "trace of 50,001 spans": (lambda: long_trace("longer", 50_001), {}, 200, "too_large"),
    "trace of 240 MiB": (lambda: heavy_trace("heavy", 4), {}, 200, "scored"),
    "240 MiB of distinct text": (lambda: heavy_trace("wordy", 4, repeats=False), {}, 200, "too_large"),
    "trace of 300 MiB": (lambda: heavy_trace("heavier", 5), {}, 200, "too_large"),
    "2,000 values of a segment": (lambda: many_segments(2000), {}, 200, "scored"),
}


def try_limit(folder, make, headers, expected_status, expected_outcome):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    bodies = [body if isinstance(body, bytes) else body.SerializeToString() for body in make()]
    with SimulatedProvider(lambda call: reply(), record=False) as provider:
        sampling = {"successes": 1, "quiet_seconds": 5}
        deployment = Deployment(Cli(folder), judges=judges(provider, bottom_share=0, audit_share=0), sampling=sampling)
        with deployment.serve(preexec_fn=cap_memory) as process:
            began = time.monotonic()
            status = [deployment.post(body, **headers).status_code for body in bodies][-1]
            answered = time.monotonic() - began
            deployment.settled(int(status == 200), TIME_CAP_SECONDS)
            done, peak = time.monotonic() - began, megabytes(process, "VmHWM")
    verdicts = deployment.cli.json("verdicts")
    outcome = (verdicts[0]["error"] or "scored").partition(":")[0] if verdicts else None
    assert (status, outcome) == (expected_status, expected_outcome), (status, outcome, process.output())
    assert "Traceback" not in process.output(), process.output()
    assert len({verdict["segments"].get("feature") for verdict in verdicts}) <= 51
    return f"{status} in {answered:.2f} s; {outcome or 'no verdict'} after {done:.1f} s; peak {peak:.0f} MB"


def backlog_of_large_transcripts(folder):
    """`serve` takes in 400 transcripts of 1 MB while its judge is paused, and after a restart it judges them."""

    def every_job_has_been_tried():
        with database.read() as connection:
            return sum(job.error is not None for job in jobs.of_traces(connection, ids)) == BACKLOG_TRACES

    ids = [trace_id(key) for key in range(BACKLOG_TRACES)]
    text, peaks = prose(random.Random(1), 10**6), {}
    with SimulatedProvider(lambda call: Answer("Invalid key", status=401), record=False) as provider:
        section = judges(provider, bottom_share=0, audit_share=0)
        deployment = Deployment(Cli(folder), judges=section, sampling={"successes": 1}, budget={"usd_per_day": 1000})
        database = Database.open(deployment.settings)
        with deployment.serve() as process:
            for key in range(BACKLOG_TRACES):
                root, tool, chat = agent_spans(key)
                tool["attributes"]["gen_ai.tool.call.result"] = f"{key} {text}"
                assert deployment.post(request_of([tool, chat, root])).status_code == 200
            peaks["paused"] = peak_until(process, every_job_has_been_tried)
        with closing(database), database.write() as connection:
            stored = sum(samples.sizes(connection, ids).values())
            jobs.end_backoff(connection, ids, load_rubrics(deployment.settings), time.time())
        provider.respond = lambda call: Answer(reply(), delay=2)
        with deployment.serve() as process:
            peaks["answering"] = peak_until(process, lambda: deployment.status().verdicts == BACKLOG_TRACES)
    assert stored >= BACKLOG_TRACES * 10**6, stored
    assert max(peaks.values()) < BACKLOG_MOST_MB, peaks
    return "; ".join(f"peak {peak:.0f} MB with the judge {state}" for state, peak in peaks.items())


def peak_until(process, is_done):
    """The sum of each process's own peak. It is read again and again, since side processes end when they are idle."""
    peak, deadline = 0, time.monotonic() + 900
    while not is_done():
        assert time.monotonic() < deadline, process.output()
        time.sleep(1)
        peak = max(peak, megabytes(process, "VmHWM"))
    return peak


def seconds_a_trace(folder, spans):
    """CPU time from the request to the stored verdict, the loopback provider's included."""
    with SimulatedProvider(lambda call: reply(), record=False) as provider:
        section = judges(provider, bottom_share=0, audit_share=0)
        pipeline = Pipeline(Database.scratch(folder), sampling={"successes": 1}, judges=section)
        requests = Requests(spans, traces_a_request=1, variety=3)
        for traces in (5, 100):
            batch = [TraceRequest.FromString(next(requests)) for _ in range(traces)]
            began = time.process_time()
            pipeline.decide(*batch)
            pipeline.judge(request.resource_spans[0].scope_spans[0].spans[0].trace_id.hex() for request in batch)
    assert len(pipeline.verdicts(status="scored")) == 105
    return (time.process_time() - began) / 100


if __name__ == "__main__":
    print(f"a backlog of 400 MB: {in_new_folder(backlog_of_large_transcripts)}", flush=True)
    if "--backlog" in sys.argv:
        sys.exit()
    for name, case in CASES.items():
        print(f"{name}: {in_new_folder(try_limit, *case)}", flush=True)
    for size in (8, 80, 800):
        print(f"a trace of {size} spans: {in_new_folder(seconds_a_trace, size) * 1000:.1f} ms", flush=True)
    for backlog in (6400, 64_000):
        print(f"a backlog of {backlog:,}: {in_new_folder(judging.tracejudge, backlog)}", flush=True)
