"""The pipeline's stages, called one at a time in this process, on a clock that the test moves."""

import time

from judgecore.settings import Settings
from judgecore.store.ingest import buffer, decisions, samples, traffic
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from rubrics.loader import load_rubrics
from sampler.decide.decider import Decider
from sampler.otlp.fragments import split
from worker.queue.foreground import judge_now


class Pipeline:
    def __init__(self, database, **sections):
        self.database = database
        self.settings = Settings(**sections)
        self.rubrics = load_rubrics(self.settings)
        self.now = time.time()
        self.restart()

    def restart(self):
        self.decider = Decider(self.database, self.settings, self.rubrics)
        self.wait(0)

    def receive(self, *requests):
        with self.database.write() as connection:
            for request in requests:
                due_at = self.now + self.settings.sampling.quiet_seconds
                buffer.add(connection, split(request, self.settings).fragments, self.now, due_at)

    def wait(self, seconds):
        self.now += seconds
        while self.decider.decide_due(self.now):
            pass

    def decide(self, *requests):
        self.receive(*requests)
        self.wait(self.settings.sampling.quiet_seconds)

    def judge(self, trace_ids, **options):
        judge_now(self.database, self.settings, self.rubrics, trace_ids, lambda _: None, **options)

    def read(self, query, *arguments):
        with self.database.read() as connection:
            return query(connection, *arguments)

    def decision(self, trace_id):
        return self.read(decisions.get, [trace_id]).get(trace_id)

    def sample(self, trace_id):
        return self.read(samples.get, [trace_id]).get(trace_id)

    def jobs(self):
        return self.read(jobs.backlog).jobs

    def counts(self):
        """(traces, sampled) by stratum, or by the reason for skipping."""
        totals = self.read(traffic.totals)
        return {skip or name: (n.traces, n.sampled) for (skip, name), n in totals.items() if n.traces}

    def verdicts(self, **wanted):
        return self.read(lambda connection: list(verdicts.find(connection, verdicts.Filter(**wanted))))
