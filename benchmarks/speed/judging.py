"""Verdicts a second against a provider that answers in a second, and our own delay."""

import json
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from benchmarks.speed.far_end import MODEL_SECONDS, FarEnd
from benchmarks.speed.load import flood, megabytes
from benchmarks.speed.workload import Requests, prose
from judgecore.store.database import Database
from sampler.otlp import TraceRequest
from tests.support.cli import Cli
from tests.support.pipeline import Pipeline
from tests.support.programs import python_environment, wait_for
from tests.support.service import Deployment
from tracejudge.simulated_provider import KEY

# A minute of this traffic would pass the default cap, and the sample would be thinned.
_SECTIONS = {"budget": {"usd_per_day": 1e6}}
_PEER_IN_FLIGHT = 1000
_RUBRIC_CHARACTERS, _TRACE_CHARACTERS = 3000, 6800


def steady_rate(times):
    """Leaves out the first quarter and the last tenth, in which every contender is warming up or running dry."""
    first, last = len(times) // 4, len(times) * 9 // 10
    return (last - first) / (times[last] - times[first])


def tracejudge(folder, verdicts, cheap="openai", roles=((),), concurrency=None, **sections):
    """`serve` works off a backlog. A verdict counts when the backend has it, and about one in eight is escalated."""
    with FarEnd(folder) as far_end, ExitStack() as stack:
        judges = far_end.judges(cheap) | ({"concurrency": concurrency} if concurrency else {})
        export = [{"type": "otlp", "endpoint": far_end.url}]
        deployment = Deployment(Cli(folder), judges=judges, export=export, **_SECTIONS, **sections)
        pipeline = Pipeline(Database.open(deployment.settings), sampling={"successes": 1, "grace_seconds": 0})
        pipeline.now -= 86400
        pipeline.restart()
        for body in islice(Requests(), verdicts // 64):
            pipeline.decide(TraceRequest.FromString(body))
        processes = [stack.enter_context(deployment.serve(*role, name=str(n))) for n, role in enumerate(roles)]
        wait_for(lambda: time.sleep(1) or far_end.get("count") >= verdicts // 64 * 64, "the verdicts", 900)
        exports = far_end.get("exports")
        assert len(exports) == len({trace_id for _, trace_id, _ in exports})
        assert len(far_end.get("calls")) == sum(calls for _, _, calls in exports)
        assert not any(" WARNING " in process.output() or " ERROR " in process.output() for process in processes)
        return {"verdicts/s": steady_rate([at for at, _, _ in exports]), "peak MB": megabytes(processes[0], "VmHWM")}


def peer(name, folder, verdicts):
    """Prompts of the size of ours. A verdict counts when it is asked for, since the peers store and export nothing."""
    programs = python_environment("judging-peers", "arize-phoenix-evals==3.9.*", "deepeval==4.3.*", "openai[aiohttp]")
    chance = random.Random(1)
    traces = [prose(chance, _TRACE_CHARACTERS) for _ in range(verdicts)]
    (folder / "prompts.json").write_text(json.dumps({"rubric": prose(chance, _RUBRIC_CHARACTERS), "traces": traces}))
    quiet = {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "ERROR_REPORTING": "0", "PHOENIX_TELEMETRY_ENABLED": "false"}
    with FarEnd(folder) as far_end:
        script = Path(__file__).with_name("peer_judges.py")
        command = [programs / "python", "-P", script, name, f"{far_end.url}/v1", KEY, "prompts.json", _PEER_IN_FLIGHT]
        subprocess.run(list(map(str, command)), cwd=folder, env=os.environ | quiet, check=True)
        calls = far_end.get("calls")
    assert len(calls) == verdicts
    return {"verdicts/s": steady_rate(calls)}


def own_delay(folder, seconds, traces_a_second):
    """From a trace's acknowledgment to its verdict at the backend, less the quiet period and the model's time."""
    with FarEnd(folder) as far_end:
        export = [{"type": "otlp", "endpoint": far_end.url}]
        sampling = {"successes": 1, "quiet_seconds": 2}
        deployment = Deployment(
            Cli(folder), judges=far_end.judges("openai"), export=export, sampling=sampling, **_SECTIONS
        )
        requests, sent_at = Requests(traces_a_request=8), {}

        def noted():
            for body in requests:
                # The generator is resumed as soon as its last body has been acknowledged.
                yield body
                for span in TraceRequest.FromString(body).resource_spans[0].scope_spans[0].spans:
                    sent_at[span.trace_id.hex()] = time.time()

        with deployment.serve():
            began = time.time()
            flood(f"{deployment.url}/v1/traces", noted(), seconds, connections=1, per_second=traces_a_second / 8)
            deployment.settled(len(sent_at), 300)
        delays = [
            at - sent_at[trace_id] - sampling["quiet_seconds"] - calls * MODEL_SECONDS
            for at, trace_id, calls in far_end.get("exports")
            # The first third is when the SDKs are imported and the number of calls in flight is still growing.
            if sent_at.get(trace_id, 0) > began + seconds / 3
        ]
    percentiles = statistics.quantiles(delays, n=20)
    return {"traces/s": len(sent_at) / seconds, "median s": percentiles[9], "p95 s": percentiles[18]}
