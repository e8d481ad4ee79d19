"""A seeded fault run: traffic flows while processes, servers, the provider, the sinks, the disk and the clock fail.

python -m benchmarks.faults [--shape embedded|distributed] [--traces 20000] [--faults 50] [--seed 1] [--only WORD]
"""

import argparse
import itertools
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import redis

from benchmarks import faults_machine as machine
from judgecore.chunks import chunks
from judgecore.settings.sampling import Sampling
from judgecore.times import HOUR
from sampler.decide.strata import is_sampled
from sampler.otlp.records import spans_in
from tests.support.cli import Cli
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.servers import Postgres, Redis
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, request_of, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider

TRACES_A_REQUEST = 20
CALL_SECONDS = 0.2
TIMEOUT_SECONDS = 3
# A call counts as in flight until its outcome can have been committed.
COMMIT_SECONDS = 1
# A pipeline that has not caught up this long after a fault has stalled.
STALL_SECONDS = 120
SLOW_SPANS_PER_SECOND = 100
# Just over the 256 MiB that ingest leaves free, so that a little traffic uses up the rest.
NEARLY_FULL_MIB = 264
# These can lose an acknowledgement or end a lease early. Delivery is at least once, so a batch may then be repeated.
MAY_REPEAT_A_BATCH = re.compile("kill -9 (?!side)|PostgreSQL|clock forward")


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
    """`sink` gets the verdicts as spans, and `backend` is in-line. `sent` holds the ids of every span sent."""

    def __init__(self, stack, folder, shape):
        self.judge, self.clock = Judge(), machine.SteppedClock(folder)
        self.sink, self.backend = stack.enter_context(OtlpSink()), stack.enter_context(OtlpSink())
        self.disk = stack.enter_context(machine.small_disk())
        self.cut_off_at, self.sent, self.postgres = [], set(), None
        self._bulky_keys = itertools.count()
        section = judges(stack.enter_context(SimulatedProvider(self.judge, record=False)))
        for tier in ("cheap", "strong"):
            section[tier][0]["timeout_seconds"] = TIMEOUT_SECONDS
        sections = {
            "database": f"sqlite:///{self.disk or folder}/tracejudge.db",
            "judges": section,
            "export": [self.sink.export(), self.backend.export(inline=True, inline_deadline_seconds=10)],
            "sampling": {"quiet_seconds": 2, "grace_seconds": 2},
        }
        self.faults = {f"provider {kind}": (self.upset_judge, kind) for kind in (429, 500, "hang", "garbage")}
        self.faults |= {
            "sink down": (self.take_away, self.sink),
            "sinks slow": (self.slow_down, (self.sink, self.backend)),
            "clock back an hour": (self.step_clock, -HOUR),
            "clock forward an hour": (self.step_clock, HOUR),
            "disk full": (self.fill_disk, self.disk),
        }
        roles = {"serve": ()}
        if shape == "distributed":
            self.postgres = stack.enter_context(Postgres(within=self.disk))
            self.redis = stack.enter_context(Redis(folder))
            sections |= {"database": self.postgres.new_database(), "broker": self.redis.url}
            roles = {"sampler": ["sampler"], "worker 1": ["worker"], "worker 2": ["worker"], "scheduler": ["scheduler"]}
            self.faults["PostgreSQL restarted"] = (self.restart_database, self.postgres)
            self.faults["Redis restarted"] = (self.take_away, self.redis)
            self.faults["Redis flushed"] = (self.flush, self.redis)
        else:
            self.faults["disk filled by traffic"] = (self.fill_disk_with_traffic, self.disk)
        self.deployment = Deployment(Cli(folder), **sections)
        self.processes = [
            stack.enter_context(self.deployment.serve(*role, name=name, env=self.clock.environment))
            for name, role in roles.items()
        ]
        self.faults |= {f"kill -9 {name}": (self.kill, each) for name, each in zip(roles, self.processes, strict=True)}
        self.faults["kill -9 side processes"] = (self.kill_side_processes, machine.HAS_PROC and self.processes[0])
        self.impossible = [name for name, (_, target) in self.faults.items() if not target]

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

    def kill_side_processes(self, sampler):
        """Kills one of the sampler's while it writes its result, and then whichever others there are in any role."""

        def is_caught():
            sending = threads.submit(self.send, self.bulky_trace())
            while not sending.done():
                if machine.kill_side_process_that_is_writing(sampler):
                    return sending
                time.sleep(0.003)
            return sending.result()

        with ThreadPoolExecutor(1) as threads:
            wait_for(is_caught, "a side process to write its result", STALL_SECONDS).result()
        self.cut_off_at.append(time.time())
        machine.kill_all([pid for process in self.processes for pid in machine.side_processes(process)])
        self.send(self.bulky_trace())

    def slow_down(self, sinks):
        """The sinks are first away while a backlog builds up, and then stay slow until it is gone."""
        for sink in sinks:
            sink.status = 503
        time.sleep(3)
        for sink in sinks:
            sink.status, sink.spans_per_second = 200, SLOW_SPANS_PER_SECOND
        self.catch_up()
        for sink in sinks:
            sink.spans_per_second = None

    def step_clock(self, seconds):
        self.cut_off_at.append(time.time())
        self.clock.step(seconds)
        # Otherwise a later step the other way would hide a stall.
        self.catch_up()

    def fill_disk(self, disk):
        with machine.filled(disk):
            self.cut_off_at.append(time.time())
            time.sleep(2)
        # PostgreSQL stops when it cannot write its log, and its service manager would start it again.
        if self.postgres and self.postgres.popen.poll() is not None:
            self.postgres.start()

    def fill_disk_with_traffic(self, disk):
        """Spans pile up for a backend that is down until they are refused. Ingest must then recover by itself."""
        with machine.filled(disk, NEARLY_FULL_MIB):
            self.backend.status = 503
            while self.post(request := self.bulky_trace()):
                time.sleep(0.05)
            self.backend.status = 200
            self.send(request)

    def catch_up(self):
        try:
            self.deployment.settled(0, STALL_SECONDS)
        except AssertionError:
            raise AssertionError(f"The work has stalled:\n{self.deployment.cli.run('status').stdout}") from None

    def bulky_trace(self):
        """One span with nothing to judge, and two megabytes of text that compresses badly."""
        key = next(self._bulky_keys)
        text = random.Random(key).randbytes(1_000_000).hex()
        return request_of([agent_spans(f"bulky {key}")[0] | {"name": "upload", "attributes": {"file": text}}])

    def post(self, request):
        """Returns whether the request was acknowledged."""
        with suppress(httpx2.TransportError):
            status = self.deployment.post(request).status_code
            assert status in (200, 503), f"the receiver answered {status}"
            if status == 200:
                self.sent.update(span_ids(spans_in(request)))
                return True
        return False

    def send(self, request):
        """As an OTLP exporter does: again and again until it is acknowledged."""
        deadline = time.monotonic() + STALL_SECONDS
        while not self.post(request):
            assert time.monotonic() < deadline, "the receiver stayed away"
            time.sleep(0.2)


def span_ids(spans):
    return [(span.trace_id, span.span_id) for span in spans]


def has_failed_tool(key):
    return key % 25 == 0


def fault_run(folder, shape, traces, faults, seed, only="", seconds_apart=2):
    """Returns the measured counts. Every kind of fault whose name matches `only` comes once before any comes again."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        run = Run(stack, folder, shape)
        kinds = sorted(name for name in run.faults if re.search(only, name) and name not in run.impossible)
        plan = [name for _ in range(-(-faults // len(kinds))) for name in chance.sample(kinds, len(kinds))][:faults]
        for name, share in zip(plan, chunks(range(traces), -(-traces // faults)), strict=False):
            print(f"{time.strftime('%X')} {name}", file=sys.stderr)
            with ThreadPoolExecutor(1) as thread:
                thread.submit(time.sleep, chance.uniform(0, seconds_apart / 2))
                fault = thread.submit(*run.faults[name])
                for keys in chunks(share, TRACES_A_REQUEST):
                    run.send(request_of([s for key in keys for s in agent_spans(key, failed=has_failed_tool(key))]))
                    time.sleep(seconds_apart * len(keys) / len(share))
                fault.result()
        status = run.deployment.settled(traces, seconds=600)
        stored = Counter(verdict["trace_id"] for verdict in run.deployment.cli.json("verdicts"))
    drawn = {
        trace_id(key) for key in range(traces) if is_sampled(Sampling(), trace_id(key), 0.1) or has_failed_tool(key)
    }
    paid = Counter(prompt for _, prompt in run.judge.paid)
    forwarded = Counter(span_ids(run.backend.spans))
    window = CALL_SECONDS + COMMIT_SECONDS
    return {
        "faults": dict(Counter(plan)),
        "faults that this machine does not allow": run.impossible,
        "traces sent": len({trace for trace, _ in run.sent}),
        "traces counted": status.traces_received,
        "verdicts due": len(drawn),
        "verdicts lost": len(drawn - stored.keys()),
        "verdicts doubled or stray": stored.total() - len(drawn & stored.keys()),
        "verdicts not exported": len(drawn - {span.trace_id for span in run.sink.spans}),
        "unscored": status.unscored,
        "set aside": status.set_aside,
        "spans delivered again under the same id": len(run.sink.spans) - len({s.span_id for s in run.sink.spans}),
        "in-line spans lost": len(run.sent - forwarded.keys()),
        "in-line spans delivered again": forwarded.total() - len(forwarded),
        "calls paid again": paid.total() - len(paid),
        "calls in flight when cut off": sum(
            any(0 <= cut - at <= window for cut in run.cut_off_at) for at, _ in run.judge.paid
        ),
        "tracebacks": sum(process.output().count("Traceback") for process in run.processes),
    }


def shortfalls(counts):
    repeats = counts["spans delivered again under the same id"] + counts["in-line spans delivered again"]
    checks = {
        "a trace was lost or counted twice": counts["traces counted"] != counts["traces sent"],
        "an in-line span was lost": counts["in-line spans lost"],
        "a verdict was lost": counts["verdicts lost"] or counts["verdicts not exported"] or counts["set aside"],
        "a verdict was doubled": counts["verdicts doubled or stray"],
        "a span was repeated without cause": repeats and not any(map(MAY_REPEAT_A_BATCH.match, counts["faults"])),
        "too many calls were paid again": counts["calls paid again"] > counts["calls in flight when cut off"],
    }
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=["embedded", "distributed"], default="embedded")
    parser.add_argument("--traces", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression that picks kinds of fault by name")
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        logs = (options.keep or Path(scratch)).resolve()
        measured = fault_run(logs, options.shape, options.traces, options.faults, options.seed, options.only)
    for heading, value in measured.items():
        print(f"{heading}: {value}")
    raise SystemExit("; ".join(shortfalls(measured)) or None)
