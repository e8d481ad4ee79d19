"""Stitching the turns of a conversation into one transcript."""

import gzip
import random
import sys
import tracemalloc
from dataclasses import replace

import orjson
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import TypeAdapter

from judgecore.trace import Agent, JudgedSpan, Message, OfferedTool, ToolCall, Trace, Transcript
from sampler.otlp.records import TraceRequest, spans_in
from sampler.reading.conversation import UnreadTurn, stitch, with_earlier_turns
from tests.sampler.reading.spans import by_trace, read
from tests.support.tau_bench import send_runs, tau_runs
from tests.support.tau_turns import send_turns, unnumbered


def traces_in(request):
    return {trace_id: read(spans) for trace_id, spans in by_trace(spans_in(request)).items()}


def sent(send, runs, **options):
    exporter = InMemorySpanExporter()
    ids = send(runs, exporter, **options)
    return ids, traces_in(encode_spans(exporter.get_finished_spans()))


def stored(trace):
    return TRACE.validate_json(orjson.dumps(trace))


TRACE = TypeAdapter(Trace)


@pytest.fixture(scope="module")
def tau(shared_data):
    """Each run as one trace, as turns that resend their history, and as turns that do not."""
    runs = tau_runs(shared_data)
    ids, traces = sent(send_runs, runs)
    forms = [[traces[each] for each in ids]]
    for history in (True, False):
        ids, traces = sent(send_turns, runs, history=history)
        forms.append([[traces[each] for each in turns] for turns in ids])
    return list(zip(*forms, strict=True))


def test_each_tau_bench_run_stitches_to_its_transcript_as_one_trace(tau):
    assert len(tau) == 200
    for whole, *forms in tau:
        for turns in forms:
            stitched = stitch(reversed(turns))
            transcript = stitched.transcript
            assert unnumbered(transcript) == whole.transcript
            assert stitched.turn_ids == tuple(turn.trace_id for turn in turns)
            assert (stitched.trace_id, stitched.span) == (turns[-1].trace_id, turns[-1].span)
            openings = [transcript.request, *(transcript.steps[start].text for start in transcript.turn_starts)]
            assert openings == [turn.transcript.request for turn in turns]


def test_a_turn_without_history_is_given_the_one_that_it_would_have_carried(tau):
    for _, with_history, without in tau:
        for carried, lone in zip(with_history, without, strict=True):
            assert with_earlier_turns(lone, without).transcript == carried.transcript
            assert with_earlier_turns(carried, without) == carried


def test_a_stored_conversation_resumes_with_turns_that_are_new_late_or_repeated(tau):
    chance = random.Random(1)
    for _, *forms in tau:
        for turns in forms:
            shuffled = chance.sample(turns, len(turns))
            cut = chance.randint(1, len(turns))
            resumed = stitch([stored(stitch(shuffled[:cut])), *shuffled[cut:], turns[0]])
            assert replace(resumed, span_count=0) == replace(stitch(turns), span_count=0)


def recording(shared_data, name):
    body = gzip.decompress((shared_data / f"conversations/{name}.pb.gz").read_bytes())
    return list(traces_in(TraceRequest.FromString(body)).values())


def outline(transcript):
    return [(step.agent, step.depth, getattr(step, "name", None) or step.role) for step in transcript.steps]


OPENING = [
    *(("support", 0, "lookup_customer"), ("support", 0, "assistant"), ("", 0, "user")),
    *(("support", 0, "search_policy"), ("support", 0, "assistant"), ("", 0, "user")),
]


def test_a_sub_agents_work_stays_in_its_turn(shared_data):
    stitched = stitch(recording(shared_data, "langgraph_sub_agent"))
    transcript = stitched.transcript
    assert outline(transcript) == [
        *OPENING,
        *(("support", 0, "refund_specialist"), ("refunds", 1, "get_order"), ("refunds", 1, "issue_refund")),
        *(("support", 0, "assistant"), ("", 0, "user")),
    ]
    assert (stitched.conversation_id, transcript.turn_starts, transcript.history) == ("conv-lg", (2, 5, 10), ())
    assert [(agent.name, len(agent.tools)) for agent in transcript.agents] == [("support", 4), ("refunds", 2)]


def test_each_agent_keeps_its_name_around_a_handoff(shared_data):
    turns = recording(shared_data, "openai_agents_handoff")
    transcript = stitch(turns).transcript
    assert outline(transcript) == [
        *OPENING,
        *(("support", 0, "handoff to refunds"), ("refunds", 0, "get_order"), ("refunds", 0, "issue_refund")),
        *(("refunds", 0, "assistant"), ("", 0, "user")),
    ]
    assert "189" in transcript.tool_calls[-1].arguments
    assert ([agent.name for agent in transcript.agents], transcript.answered_by) == (["support", "refunds"], "support")
    for cut in (1, 2, 3):
        assert stitch([stored(stitch(turns[:cut])), *turns[cut:]]).transcript == transcript


def test_history_that_the_provider_keeps_is_supplied_or_else_marked_as_missing(shared_data):
    first, second, last = turns = recording(shared_data, "openai_previous_response")
    said = [first.transcript.request, first.transcript.answer, "The second one.", second.transcript.answer]
    transcript = stitch(turns).transcript
    assert [transcript.request, *(step.text for step in transcript.steps)] == [*said, "Thanks!"]
    assert [message.text for message in with_earlier_turns(last, turns).transcript.history] == said
    assert not transcript.has_missing_turns
    assert not with_earlier_turns(first, []).transcript.has_missing_turns
    for partial in (stitch([second, last]), with_earlier_turns(last, [second]), with_earlier_turns(last, [])):
        assert partial.transcript.has_missing_turns
    assert stitch([stitch([second, last]), first]).transcript == transcript


def turn(number, *, flaw=None, **fields):
    transcript = Transcript(**{"request": f"Question {number}", "answer": f"Answer {number}", **fields})
    return Trace(f"{number:032x}", 1, JudgedSpan("1", number, number + 1), transcript, flaw)


def exchange(*numbers):
    pairs = ((Message("user", f"Question {each}"), Message("assistant", f"Answer {each}")) for each in numbers)
    return tuple(message for pair in pairs for message in pair)


def roles(transcript):
    return [step.role for step in transcript.steps]


def test_a_turn_that_was_not_traced_is_taken_from_the_resent_history_and_marked():
    transcript = stitch([turn(1), turn(3, history=exchange(1, 2))]).transcript
    assert roles(transcript) == ["assistant", "missing", "user", "assistant", "user"]
    assert (transcript.steps[2:4], transcript.turn_starts) == (exchange(2), (4,))


def test_a_message_that_the_application_adds_to_the_history_is_no_missing_turn():
    history = (*exchange(1), Message("user", "The time is 10:02."))
    assert not stitch([turn(1), turn(2, history=history)]).transcript.has_missing_turns


def test_the_same_words_in_two_turns_are_shown_twice():
    same = {"request": "Yes", "answer": "Shall I go on?"}
    history = (Message("user", "Yes"), Message("assistant", "Shall I go on?"))
    transcript = stitch([turn(number, history=history * number, **same) for number in range(3)]).transcript
    assert transcript.steps == history[::-1] * 2


def test_unread_and_flawed_turns_keep_their_numbers_and_are_marked():
    tools = (OfferedTool("refund"),)
    turns = [UnreadTurn("0" * 32, 0), turn(1, flaw="truncated: cut", tools=tools), turn(2), UnreadTurn("f" * 32, 3)]
    stitched = stitch(turns)
    assert roles(stitched.transcript) == [
        *("missing", "user", "missing", "assistant", "user", "assistant", "user", "missing")
    ]
    assert (stitched.flaw, stitched.trace_id, stitched.transcript.turn_count) == (None, turn(2).trace_id, 4)
    assert stitched.transcript.agents == (Agent("", tools=tools),)
    assert stitch([stored(stitched)]) == stitched


def test_a_conversation_without_one_sound_turn_gets_no_score():
    assert stitch([UnreadTurn("1", 1), UnreadTurn("2", 2)]) is None
    assert stitch([turn(1, flaw="truncated: cut"), turn(2, flaw="truncated: cut")]).flaw == "truncated: cut"


def test_dropped_turns_are_noted_once_and_not_forgotten():
    first = stitch([turn(2), turn(3)], has_dropped_turns=True)
    for resumed in (stitch([first, turn(1)]), stitch([first, turn(4)], has_dropped_turns=True)):
        assert [message.role for message in resumed.transcript.history] == ["missing"]
    assert with_earlier_turns(turn(4), [first]).transcript.has_missing_turns
    assert with_earlier_turns(turn(4), [], has_dropped_turns=True).transcript.has_missing_turns
    assert with_earlier_turns(turn(4), []) == turn(4)


def test_instructions_that_change_show_only_their_new_lines():
    turns = [turn(number, system=f"It is {hour}:00.\nBe brief.") for number, hour in enumerate([9, 10, 10, 11])]
    transcript = stitch(turns).transcript
    assert transcript.agents == (Agent("", "It is 9:00.\nBe brief."),)
    assert [step.text for step in transcript.steps if step.role == "system"] == ["It is 10:00.", "It is 11:00."]
    assert stitch([stitch(turns[:2]), *turns[2:]]).transcript == transcript


def test_agents_that_take_turns_are_told_apart_by_their_tools():
    sales, refunds = ({"system": name, "tools": (OfferedTool(name),)} for name in ("sell", "refund"))
    turns = [turn(1, **sales), turn(2, **refunds), turn(3, **sales)]
    transcript = stitch(turns).transcript
    assert [(agent.name, agent.system) for agent in transcript.agents] == [("agent", "sell"), ("agent (2)", "refund")]
    speakers = [step.agent for step in transcript.steps if step.role == "assistant"]
    assert [*speakers, transcript.answered_by] == ["agent", "agent (2)", "agent"]
    assert stitch([stitch(turns[:1]), *turns[1:]]).transcript == transcript


@pytest.mark.parametrize("history", [False, True])
def test_work_and_memory_grow_no_faster_than_the_text(history):
    def cost_of_a_byte(count):
        steps = (ToolCall("lookup", "{}", "Found", False),)
        turns = [
            turn(number, system=f"Time: {number}", steps=steps, history=exchange(*range(number * history)))
            for number in range(count)
        ]
        lines = 0

        def count_line(*_):
            nonlocal lines
            lines += 1
            return count_line

        tracemalloc.start()
        tracer = sys.gettrace()
        sys.settrace(count_line)
        try:
            stitch([stitch(turns[:-1]), turns[-1]])
        finally:
            sys.settrace(tracer)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        size = len(orjson.dumps([each.transcript for each in turns]))
        return lines / size, peak / size

    for usual, tenfold in zip(cost_of_a_byte(20), cost_of_a_byte(200), strict=True):
        assert tenfold < usual * 1.5
