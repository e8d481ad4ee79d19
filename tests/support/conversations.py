"""A pipeline that is sent conversations, a trace for each turn, with no history in the traces."""

from sqlalchemy import func, select

from judgecore.store.ingest import conversations, samples
from judgecore.store.ingest.counts import traffic
from judgecore.store.queues.jobs import jobs
from sampler.decide.conversations.turns import conversation_key
from sampler.reading import Prescan
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, request_of
from worker.retention import erase_traces

IDLE = 600
ALL_CONVERSATIONS = {"successes": 1}


def key_of(name, service="shop"):
    return conversation_key(Prescan(None, (), None, conversation_id=name, conversation_service=service))


class Chats(Pipeline):
    def __init__(self, database, rubrics=("task_success", "conversation_success"), **sections):
        super().__init__(database, rubrics=list(rubrics), **sections)
        self._began_at = self.now - 3600

    def spans(self, name, number, user=None, attributes=None, **options):
        """The turn's trace id is `trace_id((name, number))`."""
        ids = {"gen_ai.conversation.id": name, **({"user.id": user} if user else {}), **(attributes or {})}
        at, request = self._began_at + 10 * number, f"{name} question {number}"
        return agent_spans((name, number), request=request, at=at, attributes=ids, **options)

    def turn(self, name, number, service="shop", **options):
        return request_of(self.spans(name, number, **options), service)

    def say(self, name, *numbers, **options):
        self.decide(*(self.turn(name, number, **options) for number in numbers))

    def record(self, name):
        return self.read(conversations.get, [key_of(name)]).get(key_of(name))

    def revisions(self, name):
        subject_ids = self.record(name).subject_ids
        stored = self.read(samples.get, subject_ids)
        return [stored[subject_id] for subject_id in subject_ids if subject_id in stored]

    def conversation_counts(self):
        totals = self.read(traffic.totals, 0, "conversation")
        return {name: (count.traces, count.sampled) for (_, name), count in totals.items() if count.traces}

    def queued(self, rubric):
        return self.read(lambda connection: connection.scalar(select(func.count()).where(jobs.c.rubric == rubric)))

    def erase(self, trace_ids=(), user=None, conversation=None):
        return erase_traces(self.database, self.settings, trace_ids, user, conversation).trace_ids
