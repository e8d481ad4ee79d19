"""Verdicts a second against a provider that answers in a second, and our own delay."""

import json
import os
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from benchmarks.speed.far_end import MODEL_SECONDS, FarEnd
from benchmarks.speed.load import cpu_seconds, flood, megabytes
from benchmarks.speed.workload import Requests, prose
from judgecore.store.database import Database
from sampler.otlp.records import TraceRequest
from tests.support.cli import Cli
from tests.support.pipeline import Pipeline
from tests.support.programs import python_environment, wait_for
from tests.support.servers import Postgres, Redis
from tests.support.service import Deployment
from tracejudge.demo.simulated_provider import KEY

# For each process, ours and the peers' alike.
_IN_FLIGHT = 1000
_RUBRIC_CHARACTERS, _TRACE_CHARACTERS = 3000, 6800


def steady_rate(times):
    """Leaves out the first quarter and the last tenth, in which every contender is warming up or running dry."""
    first, last = len(times) // 4, len(times) * 9 // 10
    return (last - first) / (times[last] - times[first])


def tracejudge(folder, verdicts, cheap="openai"):
    """Two worker processes, one for each core, work off a backlog on SQLite and Redis.

    A verdict counts when the backend has it, and about one in eight is escalated.
    """
    with Redis(folder) as redis, FarEnd(folder) as far_end:
        sections = _sections(far_end, cheap, concurrency=_IN_FLIGHT)
        deployment = Deployment(Cli(folder), broker=redis.url, **sections)
        pipeline = Pipeline(Database.open(deployment.settings), sampling={"successes": 1, "grace_seconds": 0})
        pipeline.now -= 86400
        pipeline.restart()
        for body in islice(Requests(turns=0), verdicts // 64):
            pipeline.decide(TraceRequest.FromString(body))
        with deployment.serve("worker") as second, deployment.serve() as first:
            processes = [first, second]
            return {
                "verdicts/s": _rate_of_single_verdicts(far_end, verdicts // 64 * 64, processes),
                "CPU ms each": sum(map(cpu_seconds, processes)) / verdicts * 1000,
                "peak MB": sum(megabytes(process, "VmHWM") for process in processes),
            }


def distributed(folder, workers, concurrency=32):
    """Two samplers are each sent every request, as after a retry, and the workers share what they draw."""
    with Postgres(durable=True) as postgres, Redis(folder) as redis, FarEnd(folder) as far_end, ExitStack() as stack:
        sections = _sections(far_end, concurrency=concurrency) | {"sampling": {"successes": 1, "quiet_seconds": 2}}
        sections |= {"database": postgres.new_database(), "broker": redis.url}
        (folder / "second").mkdir()
        first, second = (Deployment(Cli(each), **sections) for each in (folder, folder / "second"))
        roles = [(first, "sampler"), (second, "sampler"), (first, "scheduler"), *[(first, "worker")] * workers]
        processes = [stack.enter_context(each.serve(role, name=str(n))) for n, (each, role) in enumerate(roles)]
        bodies = list(islice(Requests(), 20 * workers))
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda each: flood(f"{each.url}/v1/traces", bodies, 60), (first, second)))
        return {"verdicts/s": _rate_of_single_verdicts(far_end, 64 * len(bodies), processes)}


def _rate_of_single_verdicts(far_end, verdicts, processes):
    """Fails if a verdict or a call was doubled, or if any process complained."""
    wait_for(lambda: time.sleep(1) or far_end.get("count") >= verdicts, "the verdicts", 900)
    exports = far_end.get("exports")
    assert len(exports) == len({trace_id for _, trace_id, _ in exports}) == verdicts
    assert len(far_end.get("calls")) == sum(calls for _, _, calls in exports)
    for process in processes:
        assert " WARNING " not in process.output() and " ERROR " not in process.output(), process.output()
    return steady_rate([at for at, _, _ in exports])


def peer(name, folder, verdicts):
    """Prompts of the size of ours. A verdict counts when it is asked for, since the peers store and export nothing."""
    programs = python_environment("judging-peers", "arize-phoenix-evals==3.9.*", "deepeval==4.3.*", "openai[aiohttp]")
    chance = random.Random(1)
    traces = [prose(chance, _TRACE_CHARACTERS) for _ in range(verdicts)]
    (folder / "prompts.json").write_text(json.dumps({"rubric": prose(chance, _RUBRIC_CHARACTERS), "traces": traces}))
    quiet = {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "ERROR_REPORTING": "0", "PHOENIX_TELEMETRY_ENABLED": "false"}
    with FarEnd(folder) as far_end:
        script = Path(__file__).with_name("peer_judges.py")
        command = [programs / "python", "-P", script, name, f"{far_end.url}/v1", KEY, "prompts.json", _IN_FLIGHT]
        before = sum(os.times()[2:4])
        subprocess.run(list(map(str, command)), cwd=folder, env=os.environ | quiet, check=True)
        cpu = (sum(os.times()[2:4]) - before) / verdicts
        calls = far_end.get("calls")
    assert len(calls) == verdicts
    return {"verdicts/s": steady_rate(calls), "CPU ms each": cpu * 1000}


def whole_pipeline(folder, seconds, successes, traces_a_second=None):
    """Traffic at a set rate, or as much as `serve` will take, that is sampled, judged and exported.

    The delay is from a trace's acknowledgment to its verdict at the backend, less the quiet period and model time.
    """
    with FarEnd(folder) as far_end:
        sampling = {"successes": successes, "quiet_seconds": 2}
        deployment = Deployment(Cli(folder), sampling=sampling, **_sections(far_end, concurrency=_IN_FLIGHT))
        requests, sent_at = Requests(), {}

        def note(body):
            sent_at.update(dict.fromkeys(requests.trace_ids(body), time.time()))

        with deployment.serve() as process:
            began = time.time()
            url, rate = f"{deployment.url}/v1/traces", traces_a_second and traces_a_second / requests.traces_a_request
            flood(url, requests, seconds, per_second=rate, on_acknowledged=note)
            deployment.settled(len(sent_at), 300)
            elapsed = time.time() - began - sampling["quiet_seconds"] - 2 * MODEL_SECONDS
            peak = megabytes(process, "VmHWM")
        delays = [
            at - sent_at[trace_id] - sampling["quiet_seconds"] - calls * MODEL_SECONDS
            for at, trace_id, calls in far_end.get("exports")
            # The first third is when the SDKs are imported and the number of calls in flight is still growing.
            if sent_at[trace_id] > began + seconds / 3
        ]
    median, p95 = statistics.quantiles(delays, n=20)[9::9]
    return {"traces/s": len(sent_at) / elapsed, "median s": median, "p95 s": p95, "peak MB": peak}


def _sections(far_end, cheap="openai", **judges):
    return {
        "judges": far_end.judges(cheap) | judges,
        "export": [{"type": "otlp", "endpoint": far_end.url}],
        # A minute of this traffic would pass the default cap, and the sample would be thinned.
        "budget": {"usd_per_day": 1e6},
    }
