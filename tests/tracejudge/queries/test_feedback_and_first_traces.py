import pytest

from judgecore.feedback import Feedback
from judgecore.store.verdicts import rated
from judgecore.store.verdicts.verdicts import Filter
from rubrics.config import Config
from sampler.decide.strata import is_sampled
from tests.support.conversations import IDLE, Chats
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.rates.report import gather_report
from tracejudge.queries.status import pipeline_status
from tracejudge.queries.verdicts.explanation import explain_id
from tracejudge.queries.verdicts.feedback import find_with_feedback, user_disagreement
from worker.reporting.window import RateWindow


def explained(pipeline, text):
    [found] = explain_id(pipeline.database, Config.of(pipeline.settings), text, pipeline.now)
    return found


def test_disagreement_is_weighted_and_its_cases_are_listed(database):
    with SimulatedProvider(lambda _: reply()) as provider:
        pipeline = Pipeline(database, judges=judges(provider, bottom_share=0, audit_share=0))
        liked = next(key for key in range(100) if is_sampled(pipeline.settings.sampling, trace_id(key), 0.1))
        pipeline.decide(agent_traces([liked, "disliked"]))
        pipeline.give(Feedback(trace_id(liked), "", "up"), Feedback(trace_id("disliked"), "", "down", "Wrong."))
        pipeline.wait(1)
        pipeline.judge([trace_id(liked), trace_id("disliked")])
    [found] = pipeline.read(user_disagreement, pipeline.rubrics, RateWindow.last(86400, pipeline.now)).values()
    assert (found.verdicts, found.disagreement.value) == (2, pytest.approx(1 / 11))
    assert "passes 100% of the thumbs-downs and fails 0% of the thumbs-ups" in found.summary
    assert pipeline.read(user_disagreement, pipeline.rubrics, RateWindow(None, pipeline.now - 86400)) == {}
    with database.read() as connection:
        for kind, comments in (("disagrees", ["Wrong."]), ("up", [None]), (None, [None, "Wrong."])):
            listed = find_with_feedback(connection, Filter(), kind, None)
            assert sorted((each.record()["feedback"]["comment"] for each in listed), key=bool) == comments


def test_the_reports_disagreement_is_that_of_the_chosen_segments(database):
    with SimulatedProvider(lambda _: reply()) as provider:
        pipeline = Pipeline(database, is_new=True, judges=judges(provider, bottom_share=0, audit_share=0))
        pipeline.give(Feedback(trace_id("shop"), "", "up"), Feedback(trace_id("bank"), "", "down"))
        pipeline.decide(*(request_of(agent_spans(name), name) for name in ("shop", "bank")))
        pipeline.judge([trace_id("shop"), trace_id("bank")])

    def disagreement(**segments):
        report = gather_report(database, Config.of(pipeline.settings), None, None, None, pipeline.now, segments)
        return [each.disagreement.value for each in report.feedback.values()]

    assert (disagreement(), disagreement(service="shop"), disagreement(service="bank")) == ([0.5], [0], [1])
    assert disagreement(stratum="thumbs_down") == [1]
    assert disagreement(service="shop", stratum="thumbs_down") == disagreement(service="none") == []


def test_a_conversations_verdict_is_compared_with_the_feedback_on_the_whole(database):
    with SimulatedProvider(lambda _: reply() | {"failing_turn": None}) as provider:
        chats = Chats(database, ["conversation_success"], judges=judges(provider, bottom_share=0, audit_share=0))
        chats.say("talk", 0, 1)
        chats.give(Feedback("", "talk", "down"), Feedback(trace_id(("talk", 1)), "", "up"))
        chats.wait(IDLE)
        chats.judge(chats.record("talk").subject_ids)
    [found] = chats.read(user_disagreement, chats.rubrics, RateWindow()).values()
    assert (found.verdicts, found.disagreement.value) == (1, 1)
    [verdict] = chats.read(lambda connection: list(find_with_feedback(connection, Filter(), "disagrees", 5)))
    assert verdict.feedback.conversation_id == "talk"
    assert "A user gave it a thumbs-down. A user gave turn 2 a thumbs-up." in explained(chats, "talk").detail


def test_explain_and_status_say_that_a_thumbs_down_was_too_late(database):
    chats = Chats(database, sampling={"successes": 1e-9})
    chats.say("talk", 0, 1)
    chats.wait(IDLE)
    chats.give(Feedback(trace_id(("talk", 1)), "", "down", "Wrong\norder"), Feedback(trace_id("unsent"), "", "down"))
    found = explained(chats, trace_id(("talk", 1)))
    assert 'saying "Wrong order". The thumbs-down came too late' in found.detail
    assert "came too late" in found.conversation.detail
    assert found.record()["feedback"]["value"] == "down"
    assert "too late" not in explained(chats, trace_id("unsent")).detail
    assert chats.read(rated.counts) == (0, 2, 1, 1)


def test_status_and_explain_say_what_follows_the_first_traces(database):
    pipeline = Pipeline(database, is_new=True)
    for keys, words in ((range(1), "(19 to go)"), (range(1, 30), "From now on"), (range(30, 200), None)):
        pipeline.decide(agent_traces(keys))
        notice = pipeline_status(database, Config.of(pipeline.settings), pipeline.now).first_traces_notice
        assert words in notice if words else notice is None
    assert (
        "first 20 traces of a new database are all judged. After them, 100%" in explained(pipeline, trace_id(0)).detail
    )
