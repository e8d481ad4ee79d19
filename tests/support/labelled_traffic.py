"""Traces that are judged and labelled, for `rubrics try` and `rubrics tune`."""

from judgecore.store.calibration import labels
from tests.support.pipeline import Pipeline
from tests.support.replay import reply, shown, two_tiers
from tests.support.traces import agent_spans, request_of, trace_id
from worker.evals.drafts.proposal import TUNING

HOUSE_RULE = "Fail any answer that is curt."
_LETTERS = str.maketrans("0123456789", "abcdefghij")


class ScriptedJudge:
    """Passes every answer, unless it is curt and the rubric has the house rule. Proposes `proposal`."""

    def __init__(self):
        self.proposal = {"guidance": [HOUSE_RULE], "examples": []}

    def __call__(self, call):
        if call.system == TUNING:
            return self.proposal
        if HOUSE_RULE in call.system and shown(call)["answer"] == "No.":
            return reply("fail", justification="It is curt.")
        return reply("pass", justification="It is correct.")


def request_text(number):
    """Requests that differed only in a number would count as one."""
    return f"Do you stock part q{str(number).translate(_LETTERS)}z for my old bicycle?"


class LabelledTraffic(Pipeline):
    """Every third answer is curt, and the later traces have the higher numbers."""

    def __init__(self, database, provider, count, attributes=lambda number: {}, **sections):
        judges = two_tiers(provider, escalate={"audit_share": 0, "bottom_share": 0})
        self.sections = {"rubrics": ["task_success"], "judges": judges, "sampling": {"successes": 1}} | sections
        super().__init__(database, **self.sections)
        # Jobs are claimed by the real clock, so the test's clock must stay behind it.
        self.now -= 600
        self.restart()
        self.ids = [trace_id(number) for number in range(count)]
        spans = (
            agent_spans(
                number,
                request=request_text(number),
                answer="Yes, we do." if number % 3 else "No.",
                at=self.now - count + number,
                attributes=attributes(number),
            )
            for number in range(count)
        )
        self.decide(*map(request_of, spans))
        self.judge(self.ids)

    def label(self, passes=lambda number: number % 3 > 0, note="", labeller="", offered=lambda number: 1):
        version = self.rubrics["task_success"].version
        for number, id in enumerate(self.ids):
            passed, sample = passes(number), self.sample(id)
            name = ["fail", "pass"][passed]
            label = labels.Label(id, "task_success", version, name, int(passed), passed, note, number, offered(number))
            with self.database.write() as connection:
                labels.save(connection, label, sample, labeller)
