"""Drives pulling on a clock of the test's own, and makes traces to pull."""

from collections import Counter

from sqlalchemy import select

from judgecore.compression import zstd
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest import buffer
from sampler.otlp.fragments import read_bodies
from sampler.otlp.records import Span, TraceRequest, spans_in
from sampler.pull import progress, pull_states
from sampler.pull.puller import Puller


def agent_trace(number, start, seconds=2, service="shop", answer="It ships on Monday."):
    """A tool call and then its root, which ends `seconds` after `start`. Ids begin with zeros."""
    trace_id, root_id, tool_id = f"{number + 1:032x}", f"{number * 2 + 1:016x}", f"{number * 2 + 2:016x}"
    start_ns, resource = int(start * 1000) * 10**6, {"service.name": service}
    tool = {"openinference.span.kind": "TOOL", "tool.name": "orders", "input.value": "7", "output.value": "Monday"}
    agent = {"openinference.span.kind": "AGENT", "input.value": f"Where is order {number}?", "output.value": answer}
    return [
        Span(trace_id, tool_id, root_id, "orders", start_ns + 10**6, start_ns + 10**9, tool, resource=resource),
        Span(trace_id, root_id, "", "agent", start_ns, start_ns + seconds * 10**9, agent, resource=resource),
    ]


def once_each(spans):
    return Counter((span.trace_id, span.span_id) for span in spans)


class Pulling:
    """Nothing but the database lasts from one turn to the next, so each turn follows a restart."""

    def __init__(self, database_url, source, now, backend=None, **sections):
        self.settings = Settings(database=database_url, pull=[source], **sections)
        self.database = Database.open(self.settings)
        self.now, self.backend = now, backend

    def puller(self):
        return Puller(self.database, self.settings, self.settings.pull[0], self.now)

    def turn(self, after=0, rounds=1000):
        self.now += after
        if self.backend:
            self.backend.now = self.now
        for _ in range(rounds):
            before = self._progress().step
            self.puller().run(seconds=0)
            if self._progress().step == before or "paused" in (self._progress().error or ""):
                return

    def turns(self, count=4, every=20):
        for _ in range(count):
            self.turn(after=every)

    def state(self):
        with self.database.read() as connection:
            return pull_states(connection, self.settings)[0]

    def spans(self):
        with self.database.read() as connection:
            bodies = [zstd.decompress(body) for body in connection.scalars(select(buffer.fragments.c.body))]
        return [span for body in bodies for span in spans_in(TraceRequest.FromString(body))]

    def trace(self, trace_id):
        with self.database.read() as connection:
            return read_bodies(buffer.bodies(connection, [trace_id])[trace_id], self.settings)

    def _progress(self):
        with self.database.read() as connection:
            return progress.load(connection, self.settings.pull[0].name)
