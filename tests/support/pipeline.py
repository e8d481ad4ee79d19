"""The pipeline's stages, called one at a time in this process, on a clock that the test moves."""

import time

from judgecore.settings import Settings
from judgecore.store import keys
from judgecore.store.ingest import buffer, decisions, first_traces, samples
from judgecore.store.ingest.counts import traffic
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from rubrics.loader import load_rubrics
from sampler.decide.decider import Decider
from sampler.feedback.recording import masked_feedback, record_feedback
from sampler.feedback.telemetry import feedback_in
from sampler.otlp.fragments import split
from worker.queue.foreground import judge_now


def skip_first_traces(database):
    """Starts a new database past its first traces, which are judged whatever the sampling rate."""
    with database.write() as connection:
        first_traces.end(connection)


class Pipeline:
    def __init__(self, database, *, is_new=False, **sections):
        if not is_new:
            skip_first_traces(database)
        self.database = database
        self.settings = Settings(**sections)
        self.rubrics = load_rubrics(self.settings)
        self.now = time.time()
        self.restart()

    def restart(self):
        self.decider = Decider(self.database, self.settings, self.rubrics)
        self.wait(0)

    def receive(self, *requests):
        found = []
        with self.database.write() as connection:
            for request in requests:
                fragments = split(request, self.settings).fragments
                buffer.add(connection, fragments, self.now, self.now + self.settings.sampling.quiet_seconds)
                found += feedback_in(request, fragments, self.settings.reading)
        if found:
            self.give(*found)

    def give(self, *feedback):
        masked = masked_feedback(feedback, keys.masker(self.database, self.settings))
        with self.database.write() as connection:
            record_feedback(connection, masked, self.settings.sampling, self.now)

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
