"""What becomes of a conversation's sample once it is stored: its verdicts, their export, and judging it again."""

import json
import time
from dataclasses import replace

import pytest
from pydantic import SecretStr
from sqlalchemy import select

from exporters.inline import release_due
from judgecore.store.calibration import label_queue, labels
from judgecore.store.ingest import decisions, samples
from judgecore.store.providers.replies import replies
from judgecore.store.queues import inline_buffer, jobs
from judgecore.store.verdicts import control_set, unjudged
from judgecore.trace import Conversation, JudgedSpan, Sample, Trace, Transcript
from rubrics.config import Config
from sampler.otlp.fragments import split
from sampler.reading.conversation import stitch
from tests.support.langfuse_scores import Langfuse
from tests.support.otlp_sink import OtlpSink
from tests.support.pipeline import Pipeline
from tests.support.service import PRICE, judges
from tests.support.traces import ROOT, agent_traces, trace_id
from tests.support.verdict_history import store_samples
from tests.support.verdict_history import verdict as trace_verdict
from tracejudge.commands.runs.backfill_run import BackfillOptions, run_backfill
from tracejudge.commands.runs.end_of_run import export_now
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.gold_set import gold_records
from worker.drift.control_set import judge_control_set
from worker.evals.calibration.run import run_calibration
from worker.evals.dataset_judge import DatasetJudge
from worker.evals.datasets import read_items
from worker.rejudge import rejudge_past
from worker.reporting.rates import rates_in_window

NAME = "conversation_success"
START = time.time() - 4 * 3600


def by_the_third_turn(call):
    verdict, turn = ("fail", 3) if 'turn="3"' in call.user else ("pass", 0)
    return {"justification": "As it went.", "failing_turn": turn, "verdict": verdict, "confidence": 0.95}


@pytest.fixture
def provider():
    with SimulatedProvider(by_the_third_turn) as running:
        yield running


def deployed(database, provider, **sections):
    return Pipeline(database, **{"judges": judges(provider) | {"strong": []}, "rubrics": [NAME]} | sections)


def revision(name, number, probability=1.0):
    """Revision 1 has two turns, and each later one has another turn, an hour after the last."""
    turns = [
        Trace(
            trace_id((name, turn)),
            1,
            JudgedSpan(ROOT, at := int((START + 3600 * turn) * 1e9), at + 10**9),
            Transcript(f"Question {turn} of {name}?", f"Answer {turn}."),
            conversation_id=name,
            user_id="ann",
        )
        for turn in range(number + 1)
    ]
    conversation = Conversation(trace_id(name), number, tuple(turn.trace_id for turn in turns))
    return Sample(stitch(turns), START, "successes", probability, conversation=conversation)


def queue(pipeline, *new):
    decided = [
        decisions.SamplingDecision(each.subject_id, START, each.traced_at, rate=each.probability, sampled=True)
        for each in new
    ]
    with pipeline.database.write() as connection:
        decisions.save(connection, decided)
        jobs.add(connection, samples.add(connection, new, time.time()), pipeline.rubrics, time.time())


def judge(pipeline, *new):
    queue(pipeline, *new)
    pipeline.judge([each.subject_id for each in new])


def rate(pipeline):
    [found] = pipeline.read(rates_in_window)
    return found


def test_a_conversation_is_waited_for_and_then_judged_by_its_own_rubrics_alone(database, provider):
    pipeline, sample = deployed(database, provider, rubrics=[NAME, "task_success"]), revision("chat", 2)
    flawed = revision("cut short", 1)
    flawed = replace(flawed, trace=replace(flawed.trace, flaw="truncated: the answer was cut"))
    queue(pipeline, sample, flawed)
    assert [each.waiting.traces for each in pipeline.read(unjudged.by_hour, None, None, NAME)] == [2]
    pipeline.judge([sample.subject_id, flawed.subject_id])
    verdict, unscored = sorted(pipeline.verdicts(), key=lambda each: each.status)
    assert (verdict.rubric, verdict.final.failing_turn, unscored.rubric, unscored.status) == (NAME, 3, NAME, "unscored")
    assert (verdict.trace_id, verdict.conversation_id, verdict.user_id) == (trace_id(("chat", 2)), "chat", "ann")
    # Erasure finds a cached reply by this id.
    assert pipeline.read(lambda connection: connection.scalars(select(replies.c.trace_id)).all()) == [sample.subject_id]


@pytest.mark.parametrize("current", [True, False])
def test_a_later_revision_overwrites_the_sessions_score_and_no_earlier_one_follows_it(database, provider, current):
    with Langfuse(current) as langfuse, OtlpSink() as spans:
        pipeline = deployed(database, provider, export=[langfuse.entry, spans.export()])
        judge(pipeline, revision("sent", 1), revision("queued", 1))
        judge(pipeline, revision("late", 2))
        judge(pipeline, revision("late", 1), revision("queued", 2))
        sent = []
        store = langfuse.store
        langfuse.store = lambda score, at: sent.append((score["sessionId"], score["value"])) or store(score, at)
        assert export_now(database, pipeline.settings)
        judge(pipeline, revision("sent", 2))
        assert export_now(database, pipeline.settings)
    assert sorted(sent) == [("late", 0), ("queued", 0), ("sent", 0), ("sent", 1)]
    assert sorted((each["sessionId"], each["value"]) for each in langfuse.scores.values()) == sorted(sent)[:3]
    assert (rate(pipeline).judged, rate(pipeline).pass_rate.value) == (3, 0)
    last = spans.spans[-1]
    assert (len(spans.spans), last.trace_id, last.parent_id) == (5, trace_id(("sent", 2)), ROOT)
    assert (last.attributes["gen_ai.conversation.id"], last.attributes["tracejudge.failing_turn"]) == ("sent", 3)


def test_in_line_mode_holds_no_span_for_it_and_a_masked_id_names_no_session(database, provider):
    with OtlpSink() as sink:
        pipeline, sample = (
            deployed(database, provider, export=[sink.export(inline=True)]),
            revision("[email:0a1b2c3d]", 1),
        )
        last_turn = split(agent_traces([("[email:0a1b2c3d]", 1)]), pipeline.settings).fragments
        queue(pipeline, sample)
        with database.write() as connection:
            inline_buffer.add_spans(connection, last_turn, time.time() + 100)
            inline_buffer.release_unless_judging(connection, [sample.trace.trace_id], 0)
        assert release_due(database, pipeline.settings, time.time()) == 1
        pipeline.judge([sample.subject_id])
        assert export_now(database, pipeline.settings)
    [span] = sink.spans
    assert (span.trace_id, span.attributes["tracejudge.conversation_id"]) == (sample.trace.trace_id, "[email:0a1b2c3d]")
    assert "gen_ai.conversation.id" not in span.attributes


def test_a_backfill_judges_only_the_latest_revision_of_each_conversation(database, database_url, provider, capsys):
    pipeline, latest = deployed(database, provider), [revision("resumed", 2), revision("ended", 1, 0.1)]
    turn = Sample(
        Trace(trace_id(("ended", 1)), 1, JudgedSpan(ROOT, 1, 2), Transcript("Hi", "Hi")), START, "successes", 1
    )
    with database.write() as connection:
        samples.add(connection, [revision("resumed", 1), *latest, turn], time.time())
    config = Config.of(pipeline.settings.changed(database=SecretStr(database_url)))
    for _ in range(2):
        assert run_backfill(config, BackfillOptions(NAME, batch=False, agreed=True), True)
    printed = capsys.readouterr()
    assert {json.loads(line)["subject_id"] for line in printed.out.splitlines()} == {each.subject_id for each in latest}
    assert "2 stored conversations lack" in printed.err and "others" not in printed.err
    assert (len(provider.calls), rate(pipeline).pass_rate.value) == (2, pytest.approx(10 / 11))


def test_a_new_judge_gets_each_conversation_once_even_if_it_resumes_afterwards(database, provider, monkeypatch):
    # Stored traces do not use up the sample.
    monkeypatch.setattr("worker.rejudge.SAMPLE_SIZE", 3)
    store_samples(database, [trace_verdict(True, START) for _ in range(100)])
    judge(deployed(database, provider), revision("a", 1), revision("a", 2), revision("b", 1))
    pipeline = deployed(database, provider, judges={"cheap": [provider.judge("openai", "new", price=PRICE)]})
    rejudge_past(database, Config.of(pipeline.settings), time.time())
    assert sum(call.model == "new" for call in provider.calls) == 2
    assert (rate(pipeline).judged, rate(pipeline).pass_rate.value) == (2, 0.5)
    judge(pipeline, revision("b", 2))
    assert (rate(pipeline).judged, rate(pipeline).pass_rate.value) == (2, 0)


def test_the_latest_revisions_are_labelled_calibrated_and_kept_as_the_control_set(database, provider):
    pipeline, latest = deployed(database, provider), [revision("a", 2), revision("b", 1)]
    rubric, by_id = pipeline.rubrics[NAME], {each.subject_id: each for each in latest}
    judge(pipeline, revision("a", 1), *latest)
    live = {call.user for call in provider.calls}
    offers = pipeline.read(label_queue.next_offers, NAME, rubric.version, 10)
    assert {offer.trace_id for offer in offers} == by_id.keys()
    with database.write() as connection:
        for key, sample in by_id.items():
            name = "pass" if sample.conversation.revision == 1 else "fail"
            label = labels.Label(key, NAME, rubric.version, name, *rubric.grades[name][:2], "", START, 1)
            labels.save(connection, label, sample)
        rows = json.loads(json.dumps(list(gold_records(connection, NAME)), default=vars))
    for gold in (None, rows):
        calibration = run_calibration(DatasetJudge(pipeline.settings, database, rubric), gold, time.time())
        assert calibration.lines["cascade"].kappa.value == 1
    judge_control_set(database, pipeline.settings, rubric, time.time(), time.time())
    assert set(pipeline.read(control_set.frozen_ids, NAME)) == by_id.keys()
    assert {call.user for call in provider.calls} == live
    judge(pipeline, revision("b", 2))
    corrections = pipeline.read(labels.with_verdicts, NAME, rubric.version, 0, time.time())
    assert [verdict.conversation_id for verdict, *_ in corrections] == ["a"]


def test_a_row_of_chat_messages_is_shown_to_the_judge_as_the_live_conversation_is(database, provider):
    pipeline = deployed(database, provider)
    judge(pipeline, revision("chat", 2))
    chat = [
        {"role": role, "content": text}
        for turn in range(3)
        for role, text in (("user", f"Question {turn} of chat?"), ("assistant", f"Answer {turn}."))
    ]
    items = read_items([{"input": chat, "output": "Answer 2."}, {"input": "One turn?", "output": "Yes."}])
    dataset_judge = DatasetJudge(pipeline.settings, database, pipeline.rubrics[NAME])
    items, skipped = dataset_judge.applicable(items)
    [result] = dataset_judge.judge(items, ["cheap"]).by_judge["cheap"]
    assert (list(skipped), result.judgment.failing_turn) == (["2"], 3)
    assert len({call.user for call in provider.calls}) == 1
