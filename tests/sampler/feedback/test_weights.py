import pytest

from judgecore.feedback import Feedback
from judgecore.store.ingest import feedback
from judgecore.store.ingest.counts import demand
from judgecore.thinning import Thinning
from sampler.decide.decider import Decider
from sampler.decide.planning import Planner
from sampler.decide.strata import is_sampled
from tests.support.conversations import IDLE, Chats
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider


def down(key):
    return Feedback(trace_id(key), "", "down")


def twins(pipeline):
    """The keys of a trace that the random sample picks, and of one that it passes over."""
    picked = {key: is_sampled(pipeline.settings.sampling, trace_id(key), 0.1) for key in range(100)}
    return [next(key for key in picked if picked[key] is wanted) for wanted in (True, False)]


def chances(pipeline, keys):
    samples = [pipeline.sample(trace_id(key)) for key in keys]
    return [sample and (sample.stratum, sample.probability) for sample in samples]


@pytest.mark.parametrize("when", ["before", "waiting", "decided"])
def test_a_thumbs_down_in_time_gives_drawn_and_undrawn_traces_the_same_certainty(database, when):
    pipeline = Pipeline(database)
    keys = twins(pipeline)
    steps = {"waiting": lambda: pipeline.receive(agent_traces(keys)), "decided": lambda: pipeline.wait(65)}
    for name, step in {"before": lambda: None, **steps}.items():
        step()
        if name == when:
            pipeline.give(*map(down, keys))
    pipeline.wait(1)
    assert chances(pipeline, keys) == [("thumbs_down", 1)] * 2
    assert (pipeline.counts(), pipeline.jobs()) == ({"thumbs_down": (2, 2)}, 2)


def test_a_thumbs_down_that_is_too_late_is_stored_and_changes_no_weight(database):
    pipeline = Pipeline(database)
    keys = twins(pipeline)
    pipeline.decide(agent_traces(keys))
    pipeline.wait(61)
    pipeline.give(*map(down, keys))
    pipeline.decide(agent_traces(keys))
    assert chances(pipeline, keys) == [("successes", 0.1), None]
    stored = pipeline.read(feedback.of_traces, list(map(trace_id, keys)))
    assert [each.is_unused_thumbs_down for each in stored.values()] == [True, True]


def test_a_verdict_takes_the_new_weight_without_a_second_call_and_keeps_it_after_a_thumbs_up(database):
    with SimulatedProvider(lambda _: reply()) as provider:
        pipeline = Pipeline(database, judges=judges(provider, bottom_share=0, audit_share=0))
        drawn, undrawn = twins(pipeline)
        pipeline.decide(agent_traces([drawn, undrawn]))
        pipeline.judge([trace_id(drawn)])
        pipeline.give(down(drawn), down(undrawn)._replace(comment="A zebra complaint."))
        pipeline.give(down(drawn)._replace(value="up"))
        pipeline.wait(1)
        pipeline.give(down(undrawn)._replace(value="up"))
        pipeline.wait(1)
        pipeline.judge([trace_id(drawn), trace_id(undrawn)])
    assert [(each.stratum, each.sampling_probability) for each in pipeline.verdicts()] == [("thumbs_down", 1)] * 2
    assert len(provider.calls) == 2
    assert "zebra" not in repr(provider.calls)


def test_feedback_that_comes_while_a_trace_is_being_decided_is_not_missed(database, monkeypatch):
    pipeline = Pipeline(database)
    _, undrawn = twins(pipeline)
    plan, late = Planner.plan, [down(undrawn)]

    def plan_and_then_get_feedback(*arguments):
        planned = plan(*arguments)
        if late:
            pipeline.give(late.pop())
        return planned

    monkeypatch.setattr(Planner, "plan", plan_and_then_get_feedback)
    pipeline.decide(agent_traces([undrawn]))
    pipeline.wait(0)
    assert chances(pipeline, [undrawn]) == [("thumbs_down", 1)]


@pytest.mark.parametrize(
    ("sampling", "is_judged"),
    [
        ({"successes": 0}, True),
        ({"rules": [{"name": "private", "when": {"service.name": "shop"}, "rate": 0}]}, False),
        ({"successes": 0, "rules": [{"name": "allowed", "when": {"service.name": "other"}, "rate": 1}]}, False),
    ],
)
def test_a_thumbs_down_does_not_bring_in_what_rules_leave_out(database, sampling, is_judged):
    pipeline = Pipeline(database, sampling=sampling)
    pipeline.give(down(1))
    pipeline.decide(agent_traces([1]))
    assert pipeline.decision(trace_id(1)).sampled == is_judged


@pytest.mark.parametrize(("complaints", "rate"), [(5, 1), (100, 0.1)])
def test_under_thinning_thumbs_downs_take_no_more_than_the_random_sample(database, complaints, rate):
    pipeline = Pipeline(database)
    pipeline.decider = Decider(database, pipeline.settings, pipeline.rubrics, lambda _: Thinning(1, 0.5))
    pipeline.wait(0)
    pipeline.give(*map(down, range(complaints)))
    pipeline.decide(agent_traces(range(200)))
    assert (pipeline.decision(trace_id(0)).rate, pipeline.decision(trace_id(199)).rate) == (rate, 0.05)
    assert sum(each.others for each in pipeline.read(demand.since, 0)[demand.REST].values()) <= 2 * 200 * 0.1


@pytest.mark.parametrize("given", [down(("talk", 1)), Feedback("", "talk", "down")])
def test_a_thumbs_down_minutes_later_gets_a_waiting_conversation_judged(database, given):
    chats = Chats(database, sampling={"successes": 1e-9})
    chats.say("talk", 0, 1)
    chats.wait(300)
    chats.say("talk", 2)
    chats.give(given)
    chats.wait(IDLE - 20)
    assert chats.revisions("talk") == []
    turn = chats.sample(trace_id(("talk", 1)))
    assert bool(turn and "talk question 0" in repr(turn.trace.transcript.history)) == bool(given.trace_id)
    chats.wait(20)
    [whole] = chats.revisions("talk")
    assert (whole.stratum, whole.probability, whole.trace.transcript.turn_count) == ("thumbs_down", 1, 3)
    assert chats.conversation_counts() == {"thumbs_down": (1, 1)}


@pytest.mark.parametrize(("delay", "turn_counts"), [(0, [2]), (100, [])])
def test_a_conversation_that_was_passed_over_is_judged_only_while_its_turns_are_held(database, delay, turn_counts):
    chats = Chats(database, sampling={"successes": 1e-9, "conversation_idle_seconds": 15})
    chats.say("talk", 0, 1)
    chats.wait(10)
    assert chats.conversation_counts() == {"successes": (1, 0)}
    chats.wait(delay)
    chats.give(down(("talk", 1)))
    chats.wait(1)
    assert [each.trace.transcript.turn_count for each in chats.revisions("talk")] == turn_counts
    chats.wait(200)
    assert chats.record("talk").held_turns == 0
