"""A seeded fault run: traffic flows while processes, servers, the provider and the sink fail.

python -m benchmarks.faults [--shape embedded|distributed] [--traces 20000] [--faults 50] [--seed 1]
"""

import argparse
import random
import re
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import redis

from judgecore.chunks import chunks
from judgecore.settings.sampling import Sampling
from sampler.strata import is_drawn
from tests.support.cli import Cli
from tests.support.otlp_sink import OtlpSink
from tests.support.servers import Postgres, Redis
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.simulated_provider import Answer, SimulatedProvider

TRACES_A_REQUEST = 20
CALL_SECONDS = 0.2
TIMEOUT_SECONDS = 3
# A call counts as in flight until its outcome can have been committed.
COMMIT_SECONDS = 1


class Judge:
    """Misbehaves as told, and notes when each prompt was paid for."""

    def __init__(self):
        self.trouble = None
        self.paid = []

    def __call__(self, call):
        if self.trouble in (429, 500):
            return Answer("trouble", status=self.trouble, headers={"retry-after": "1"})
        if self.trouble == "hang":
            return Answer(reply(), delay=60)
        if order := re.search(r"order (\d+)", call.user):
            self.paid.append((time.time(), (call.model, int(order[1]))))
        confidence = 0.5 if order and int(order[1]) % 7 == 0 else 0.9
        return Answer("garbage" if self.trouble else reply(confidence=confidence), delay=CALL_SECONDS)


class Run:
    def __init__(self, stack, folder, shape):
        self.judge = Judge()
        self.sink = stack.enter_context(OtlpSink())
        self.cut_off_at = []
        section = judges(stack.enter_context(SimulatedProvider(self.judge, record=False)))
        for tier in ("cheap", "strong"):
            section[tier][0]["timeout_seconds"] = TIMEOUT_SECONDS
        sections = {"judges": section, "export": [self.sink.export()], "sampling": {"quiet_seconds": 2}}
        self.faults = {f"provider {kind}": (self.upset_judge, kind) for kind in (429, 500, "hang", "garbage")}
        self.faults["sink down"] = (self.take_away, self.sink)
        roles = {"serve": ()}
        if shape == "distributed":
            postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis(folder))
            sections |= {"database": postgres.new_database(), "broker": self.redis.url}
            roles = {"sampler": ["sampler"], "worker 1": ["worker"], "worker 2": ["worker"], "scheduler": ["scheduler"]}
            self.faults["PostgreSQL restarted"] = (self.restart_database, postgres)
            self.faults["Redis restarted"] = (self.take_away, self.redis)
            self.faults["Redis flushed"] = (self.flush, self.redis)
        self.deployment = Deployment(Cli(folder), **sections)
        self.processes = [stack.enter_context(self.deployment.serve(*role, name=name)) for name, role in roles.items()]
        self.faults |= {f"kill -9 {name}": (self.kill, each) for name, each in zip(roles, self.processes, strict=True)}

    def upset_judge(self, kind):
        self.judge.trouble = kind
        time.sleep(1.5)
        self.judge.trouble = None

    def take_away(self, server):
        server.stop()
        time.sleep(1.5)
        server.start()

    def restart_database(self, server):
        self.cut_off_at.append(time.time())
        self.take_away(server)

    def flush(self, server):
        redis.Redis.from_url(server.url).flushall()

    def kill(self, process):
        process.kill()
        if "sampler" not in process.command and "scheduler" not in process.command:
            self.cut_off_at.append(time.time())
        process.start()

    def send(self, keys):
        """As an OTLP exporter does: again and again until it is acknowledged."""
        request = request_of([span for key in keys for span in agent_spans(key, failed=has_failed_tool(key))])
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if (status := self.deployment.post(request).status_code) == 200:
                    return
                assert status == 503, f"the receiver answered {status}"
            time.sleep(0.2)
        raise TimeoutError("the receiver stayed away")


def has_failed_tool(key):
    return key % 25 == 0


def fault_run(folder, shape, traces, faults, seed):
    """Returns the measured counts. Every kind of fault comes once before any comes again."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        run = Run(stack, folder, shape)
        plan = []
        while len(plan) < faults:
            plan += chance.sample(sorted(run.faults), len(run.faults))
        for name, share in zip(plan, chunks(range(traces), -(-traces // faults)), strict=False):
            cause, target = run.faults[name]
            fault = threading.Timer(chance.uniform(0, 1), cause, [target])
            fault.start()
            for keys in chunks(share, TRACES_A_REQUEST):
                run.send(keys)
                time.sleep(2 * len(keys) / len(share))
            fault.join()
        status = run.deployment.settled(traces, seconds=600)
        stored = Counter(verdict["trace_id"] for verdict in run.deployment.cli.json("verdicts"))
    drawn = {trace_id(key) for key in range(traces) if is_drawn(Sampling(), trace_id(key), 0.1) or has_failed_tool(key)}
    paid = Counter(prompt for _, prompt in run.judge.paid)
    window = CALL_SECONDS + COMMIT_SECONDS
    return {
        "faults": dict(Counter(plan[:faults])),
        "traces sent": traces,
        "traces counted": status.traces_received,
        "verdicts due": len(drawn),
        "verdicts lost": len(drawn - stored.keys()),
        "verdicts doubled or stray": stored.total() - len(drawn & stored.keys()),
        "verdicts not exported": len(drawn - {span.trace_id for span in run.sink.spans}),
        "unscored": status.unscored,
        "set aside": status.set_aside,
        "spans delivered again under the same id": len(run.sink.spans) - len({s.span_id for s in run.sink.spans}),
        "calls paid again": paid.total() - len(paid),
        "calls in flight when cut off": sum(
            any(0 <= cut - at <= window for cut in run.cut_off_at) for at, _ in run.judge.paid
        ),
        "tracebacks": sum(process.output().count("Traceback") for process in run.processes),
    }


def shortfalls(counts):
    checks = {
        "a trace was lost or counted twice": counts["traces counted"] != counts["traces sent"],
        "a verdict was lost": counts["verdicts lost"] or counts["verdicts not exported"] or counts["set aside"],
        "a verdict was doubled": counts["verdicts doubled or stray"],
        "too many calls were paid again": counts["calls paid again"] > counts["calls in flight when cut off"],
    }
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=["embedded", "distributed"], default="embedded")
    parser.add_argument("--traces", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measured = fault_run(options.keep or Path(scratch), options.shape, options.traces, options.faults, options.seed)
    for heading, value in measured.items():
        print(f"{heading}: {value}")
    raise SystemExit("; ".join(shortfalls(measured)) or None)
