from judgecore.store.ingest import first_traces
from sampler.decide.decider import Decider
from sampler.decide.planning import Planner
from tests.support.pipeline import Pipeline
from tests.support.traces import agent_spans, agent_traces, request_of, trace_id


def rates(pipeline, keys):
    return [pipeline.decision(trace_id(key)).rate for key in keys]


def test_the_first_twenty_traces_are_certain_and_weigh_one_each(database):
    pipeline = Pipeline(database, is_new=True)
    pipeline.decide(request_of([agent_spans("http")[0] | {"attributes": {}}]), agent_traces(range(15)))
    pipeline.restart()
    pipeline.decide(agent_traces(range(15, 40)))
    assert rates(pipeline, range(15)) == [1] * 15
    assert sorted(rates(pipeline, range(15, 40))) == [0.1] * 20 + [1] * 5
    assert pipeline.sample(trace_id(0)).probability == 1
    assert pipeline.read(first_traces.get).left == 0


def test_a_rate_of_zero_is_not_raised_and_uses_none_of_them(database):
    pipeline = Pipeline(database, is_new=True, sampling={"successes": 0})
    pipeline.decide(agent_traces(range(3)))
    assert (rates(pipeline, range(3)), pipeline.read(first_traces.get).left) == ([0] * 3, 20)


def test_two_samplers_share_the_twenty(database, monkeypatch):
    pipeline = Pipeline(database, is_new=True)
    pipeline.decide(agent_traces(["earlier"]))
    other, plan, others = Decider(database, pipeline.settings, pipeline.rubrics), Planner.plan, [range(15, 30)]

    def plan_while_another_commits(*arguments):
        planned = plan(*arguments)
        if others:
            pipeline.receive(agent_traces(keys := others.pop()))
            other.decide_now(map(trace_id, keys), pipeline.now)
        return planned

    monkeypatch.setattr(Planner, "plan", plan_while_another_commits)
    pipeline.decide(agent_traces(range(15)))
    assert sorted(rates(pipeline, range(30))) == [0.1] * 11 + [1] * 19
