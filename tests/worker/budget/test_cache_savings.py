import asyncio
import time

import pytest

from judgecore.trace import JudgedSpan, Sample, Trace, Transcript
from rubrics.config import Config
from tests.support.conversations import IDLE, Chats
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, request_of
from worker.budget.estimate import JudgingCost, estimate_bill
from worker.judging.evaluator import Evaluator

POLICY = "Refund nothing over $100. " * 800
JUDGES = {
    "cheap": {"provider": "openai", "model": "gpt-6-luna"},
    "strong": {"provider": "openai", "model": "gpt-6.2-sol"},
}


def with_instructions(number, text):
    spans = agent_spans(number, failed=True, at=time.time() - 3600 + number)
    spans[-1]["attributes"]["gen_ai.system_instructions"] = text
    return spans


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_estimate_counts_instructions_as_cached_only_if_they_recur_often(database, is_shared):
    pipeline = Pipeline(database, judges=JUDGES)
    traces = (with_instructions(n, POLICY if is_shared else f"{n} {POLICY}") for n in range(20))
    pipeline.decide(request_of([span for trace in traces for span in trace]))
    [rare], [busy] = (estimate_bill(database, Config.of(pipeline.settings), 0, n).rows for n in (2, 20_000))
    share = (busy.cheap_usd / busy.judged) / (rare.cheap_usd / rare.judged)
    assert share < 0.3 if is_shared else 0.75 < share < 0.9
    assert rare.escalated_share > 0.5 > 0.1 > busy.escalated_share > 0.09


def test_a_conversation_rubric_is_priced_by_the_conversation_and_the_visible_fall_is_given(database):
    chats = Chats(database, sampling={"successes": 1})
    for name in range(5):
        chats.say(f"chat-{name}", 1, 2, 3, 4)
    chats.wait(IDLE)
    bill = estimate_bill(database, Config.of(chats.settings), 0, 2000)
    assert [(row.rubric, row.judged, row.usd > 0) for row in bill.rows] == [
        ("task_success", 2000, True),
        ("conversation_success", 500, True),
    ]
    assert bill.conversation_rubrics == ["conversation_success"]
    assert bill.visible_fall.fall < estimate_bill(database, Config.of(chats.settings), 0, 200).visible_fall.fall


def test_a_backfill_saves_once_it_is_large_enough_to_read_what_it_wrote(database):
    pipeline = Pipeline(database, judges=JUDGES | {"concurrency": 10})
    evaluator = Evaluator(pipeline.rubrics["task_success"], pipeline.settings.judges)
    sample = Sample(Trace("a", 1, JudgedSpan("b", 0, 0), Transcript("Ask", "Done", POLICY)), 0, "successes", 1)

    async def share_paid(samples, batch):
        cost = JudgingCost()
        for _ in range(samples):
            await cost.add(evaluator, sample, batch)
        return cost.total_usd(0) / cost.usd["cheap"]

    assert asyncio.run(share_paid(10, False)) == asyncio.run(share_paid(10, True)) == 1
    assert asyncio.run(share_paid(100, False)) < 0.35 < 0.9 < asyncio.run(share_paid(100, True)) < 0.95
