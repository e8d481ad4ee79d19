import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from judgecore.settings.sampling import Sampling
from judgecore.store import state
from judgecore.store.ingest import buffer, samples
from judgecore.times import DAY
from judgecore.trace import OWN_SCOPE
from rubrics.config import Config
from sampler.decide import masked_reading, sampled_traces
from sampler.decide.strata import is_sampled
from tests.support.pipeline import Pipeline
from tests.support.service import judges, reply
from tests.support.traces import CHAT, ROOT, agent_spans, agent_traces, request_of, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.retention import expire_old

DRAWN = next(key for key in itertools.count() if is_sampled(Sampling(), trace_id(key), 0.1))
PASSED_OVER = next(key for key in itertools.count() if not is_sampled(Sampling(), trace_id(key), 0.1))
EVERYTHING = {"successes": 1}


def test_every_failed_tool_and_a_tenth_of_the_rest_are_sampled(database):
    pipeline = Pipeline(database)
    pipeline.decide(agent_traces(range(1000)), agent_traces(range(1000, 1040), failed=True))
    counts = pipeline.counts()
    assert counts["failed_tools"] == (40, 40)
    assert counts["successes"] == (1000, pytest.approx(100, abs=25))
    assert pipeline.jobs() == 40 + counts["successes"][1]
    assert pipeline.sample(trace_id(DRAWN)).probability == 0.1
    assert pipeline.sample(trace_id(1000)).failed_tools == ("find_order",)


def test_a_trace_is_decided_only_after_its_root_and_a_quiet_period(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    root, tool, chat = agent_spans(1)
    pipeline.receive(request_of([tool]))
    pipeline.wait(1200)
    pipeline.receive(request_of([root]))
    pipeline.wait(9)
    pipeline.receive(request_of([chat]))
    pipeline.wait(9)
    assert pipeline.counts() == {}
    pipeline.wait(1)
    assert pipeline.sample(trace_id(1)).trace.span_count == 3


def test_a_child_whose_parent_is_still_running_holds_the_trace_open(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    root, tool, chat = agent_spans(1)
    pipeline.decide(request_of([root, tool | {"parent_span_id": bytes.fromhex(CHAT)}]))
    pipeline.wait(60)
    assert pipeline.counts() == {}
    pipeline.decide(request_of([chat]))
    assert pipeline.counts() == {"successes": (1, 1)}


def test_a_root_that_never_comes_is_waited_for_then_judged_if_there_is_an_answer(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    answered, unanswered = agent_spans(1)[1:], agent_spans(2)[1:]
    del unanswered[1]["attributes"]["gen_ai.output.messages"]
    pipeline.receive(request_of(answered + unanswered))
    pipeline.wait(1799)
    assert pipeline.counts() == {}
    pipeline.wait(1)
    assert pipeline.sample(trace_id(1)).trace.flaw is None
    assert pipeline.sample(trace_id(2)).trace.flaw.startswith("unfinished")


def test_silence_while_we_were_away_does_not_count(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    root, *children = agent_spans(1)
    pipeline.receive(request_of([root]))
    pipeline.now += 7200
    pipeline.restart()
    assert pipeline.counts() == {}
    pipeline.decide(request_of(children))
    assert pipeline.sample(trace_id(1)).trace.span_count == 3


def test_a_trace_that_never_goes_quiet_is_decided_all_the_same(database):
    pipeline = Pipeline(database, sampling={"quiet_seconds": 3600})
    for _ in range(12):
        pipeline.receive(agent_traces([1]))
        pipeline.wait(3000)
    assert pipeline.counts()["successes"][0] == 1


_keys = itertools.count()


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 2)).flatmap(lambda more: st.permutations([0, 1, 2, *more])), st.data())
def test_order_splitting_and_repeats_change_nothing(database, order, data):
    pipeline = Pipeline(database)
    key, before = next(_keys), pipeline.jobs()
    spans = agent_spans(key, failed=True, request="Where is it?")
    cuts = sorted(data.draw(st.sets(st.integers(1, len(order)))) | {0, len(order)})
    for start, end in itertools.pairwise(cuts):
        pipeline.receive(request_of([spans[index] for index in order[start:end]]))
        pipeline.wait(1)
    pipeline.wait(10)
    pipeline.wait(data.draw(st.sampled_from([0, 3600])))
    pipeline.decide(request_of(spans))
    trace = pipeline.sample(trace_id(key)).trace
    assert (trace.span_count, trace.transcript.request, len(trace.transcript.tool_calls)) == (3, "Where is it?", 1)
    assert pipeline.jobs() == before + 1
    assert pipeline.counts() == {"failed_tools": (before + 1, before + 1)}


def test_buffered_text_is_deleted_after_the_grace_period(database):
    pipeline = Pipeline(database)
    pipeline.decide(agent_traces([DRAWN, PASSED_OVER]))
    pipeline.wait(60)
    assert pipeline.read(buffer.size) == 0
    assert pipeline.read(buffer.bodies, [trace_id(PASSED_OVER)]) == {}
    assert pipeline.sample(trace_id(PASSED_OVER)) is None


@pytest.mark.parametrize("attributes", [None, {}])
def test_further_spans_do_not_renew_the_grace_period(database, attributes):
    pipeline = Pipeline(database)
    root = agent_spans(1)[0] | ({} if attributes is None else {"attributes": attributes})
    for _ in range(20):
        pipeline.decide(request_of([root]))
        pipeline.wait(20)
        assert len(pipeline.read(buffer.bodies, [trace_id(1)])[trace_id(1)]) <= 3


def test_a_file_leaves_no_unmasked_text_and_is_counted_once_however_late_it_is_read_again(database):
    pipeline = Pipeline(database)
    for everything in (False, True):
        pipeline.receive(agent_traces([DRAWN, PASSED_OVER]))
        pipeline.decider.decide_now([trace_id(DRAWN), trace_id(PASSED_OVER)], pipeline.now, everything)
        assert pipeline.read(buffer.size) == 0
        pipeline.now += 8 * DAY
        expire_old(database, Config.of(pipeline.settings), pipeline.now)
    assert (pipeline.counts(), pipeline.sample(trace_id(DRAWN)).probability) == ({"successes": (2, 2)}, 1)


def test_a_failed_tool_within_the_grace_period_gets_its_trace_judged(database):
    pipeline = Pipeline(database)
    root, tool, chat = agent_spans(PASSED_OVER, failed=True)
    pipeline.decide(request_of([root, chat]))
    assert pipeline.counts() == {"successes": (1, 0)}
    pipeline.wait(59)
    pipeline.decide(request_of([tool]))
    assert pipeline.counts() == {"failed_tools": (1, 1)}
    assert pipeline.sample(trace_id(PASSED_OVER)).trace.span_count == 3


def test_a_late_failure_lowers_the_weight_of_a_trace_that_was_already_judged(database):
    root, tool, chat = agent_spans(DRAWN, failed=True)
    with SimulatedProvider(lambda call: reply()) as provider:
        pipeline = Pipeline(database, judges=judges(provider, bottom_share=0, audit_share=0))
        pipeline.decide(request_of([root, chat]))
        pipeline.judge([trace_id(DRAWN)])
    pipeline.decide(request_of([tool]))
    assert [(each.stratum, each.sampling_probability) for each in pipeline.verdicts()] == [("failed_tools", 1)]
    assert (pipeline.counts(), pipeline.jobs()) == ({"failed_tools": (1, 1)}, 0)


def test_a_failed_tool_after_the_grace_period_is_counted_once(database):
    pipeline = Pipeline(database)
    root, tool, chat = agent_spans(PASSED_OVER, failed=True)
    pipeline.decide(request_of([root, chat]))
    for _ in range(2):
        pipeline.wait(60)
        pipeline.decide(request_of([tool]))
    assert pipeline.decision(trace_id(PASSED_OVER)).late_failure
    assert pipeline.read(state.get, state.LATE_FAILURES) == 1
    assert pipeline.counts() == {"successes": (1, 0)}


def test_traces_with_nothing_to_judge_are_counted_apart(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    plain = agent_spans(1)[0] | {"name": "GET /", "attributes": {"http.route": "/"}}
    silent = agent_spans(2)[0] | {"attributes": {"gen_ai.operation.name": "chat"}}
    pipeline.decide(request_of([plain, silent]), request_of(agent_spans(3)[1:], scope=OWN_SCOPE))
    assert pipeline.counts() == {"not_llm": (1, 0), "no_content": (1, 0), "own": (1, 0)}


def test_an_agent_that_outlives_its_request_is_still_judged(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    agent, *children = agent_spans(1)
    web = agent | {"span_id": b"request!", "name": "POST /jobs", "attributes": {}}
    pipeline.decide(request_of([web]))
    pipeline.wait(600)
    pipeline.decide(request_of([agent | {"parent_span_id": b"request!"}, *children]))
    pipeline.wait(1800)
    assert pipeline.counts() == {"successes": (1, 1)}


def test_odd_traces_harm_no_other(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    cycle = agent_spans("cycle")
    cycle[0]["parent_span_id"] = bytes.fromhex(CHAT)
    extreme = [span | {"start_time_unix_nano": 2**64 - 1, "end_time_unix_nano": 1} for span in agent_spans("extreme")]
    odd_values = {"feature": "a\0b", "user.id": "\0" + "x" * 9000, "gen_ai.conversation.id": "\0" * 9000}
    pipeline.receive(
        request_of(cycle + extreme + agent_spans("zero", at=0) + agent_spans("future", at=pipeline.now + 9e6)),
        request_of(agent_spans("nul", request="a\0b", attributes=odd_values), service="\0"),
        agent_traces(["plain"]),
    )
    arrived_at = pipeline.now
    pipeline.wait(1800)
    assert pipeline.counts() == {"successes": (6, 6)}
    assert {pipeline.sample(trace_id(key)).traced_at for key in ("zero", "future", "extreme")} == {arrived_at}
    assert pipeline.sample(trace_id("nul")).trace.transcript.request == "a\0b"
    keys = [trace_id(key) for key in ("cycle", "extreme", "zero", "future", "nul", "plain")]
    with SimulatedProvider(lambda call: reply(justification="It says \0.")) as provider:
        Pipeline(database, judges=judges(provider)).judge(keys)
    assert len(pipeline.verdicts(status="scored")) == 6


def test_a_trace_that_is_too_large_or_unreadable_is_kept_as_flawed(database, monkeypatch):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    monkeypatch.setattr(sampled_traces, "MAX_TRACE_SPANS", 2)
    monkeypatch.setattr(masked_reading, "read_bodies", lambda *_: {}["mia@example.com"])
    pipeline.decide(request_of(agent_spans(1) + agent_spans(2)[:2]))
    large, unreadable = (pipeline.sample(trace_id(key)).trace for key in (1, 2))
    assert large.flaw.startswith("too_large: the trace has 3 spans")
    assert (unreadable.flaw, unreadable.span.span_id) == ("unreadable: reading the trace raised KeyError", ROOT)


def test_a_span_that_arrives_while_its_trace_is_being_decided_is_not_missed(database, monkeypatch):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    root, tool, chat = agent_spans(1, failed=True)
    read_bodies = masked_reading.read_bodies

    def interrupted(*arguments):
        monkeypatch.undo()
        pipeline.receive(request_of([tool]))
        return read_bodies(*arguments)

    monkeypatch.setattr(masked_reading, "read_bodies", interrupted)
    pipeline.decide(request_of([root, chat]))
    assert pipeline.counts() == {}
    pipeline.wait(10)
    assert (pipeline.counts(), pipeline.sample(trace_id(1)).trace.span_count) == ({"failed_tools": (1, 1)}, 3)


def test_a_trace_that_cannot_be_stored_holds_up_no_other_and_is_tried_again(database, monkeypatch):
    pipeline, add = Pipeline(database, sampling=EVERYTHING), samples.add

    def choke(connection, new, *arguments):
        if any(sample.trace.trace_id == trace_id(3) for sample in new):
            raise MemoryError
        return add(connection, new, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(samples, "add", choke)
        pipeline.decide(agent_traces(range(10)))
    assert pipeline.counts() == {"successes": (9, 9)}
    pipeline.wait(15)
    assert pipeline.counts() == {"successes": (10, 10)}


def test_what_is_stored_is_masked(database):
    pipeline = Pipeline(database, sampling=EVERYTHING)
    pipeline.decide(agent_traces([1], request="I am mia@example.com", attributes={"feature": "mia@example.com"}))
    stored = repr(pipeline.sample(trace_id(1))) + repr(pipeline.decision(trace_id(1)))
    assert "mia@" not in stored
    assert "I am [email:" in stored


def test_two_rounds_at_once_keep_to_the_bound_on_segment_values(database, monkeypatch):
    sampling = EVERYTHING | {"max_segment_values": 1, "segments": {"shelf": "shelf"}}
    one, other = Pipeline(database, sampling=sampling), Pipeline(database, sampling=sampling)
    read_bodies = masked_reading.read_bodies

    def overtaken(*arguments):
        monkeypatch.undo()
        other.decide(agent_traces([2], attributes={"shelf": "second"}))
        return read_bodies(*arguments)

    monkeypatch.setattr(masked_reading, "read_bodies", overtaken)
    one.decide(agent_traces([1], attributes={"shelf": "first"}))
    assert [one.sample(trace_id(key)).segments["shelf"] for key in (1, 2)] == ["(other)", "second"]


def test_new_traces_are_decided_in_time_after_the_clock_is_set_back(database):
    pipeline = Pipeline(database)
    pipeline.wait(-3600)
    pipeline.decide(agent_traces([1]))
    assert pipeline.decision(trace_id(1))
