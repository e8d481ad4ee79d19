import json
from dataclasses import replace

import pytest

from judgecore.trace import Message, Skip
from sampler.otlp.records import Event
from tests.sampler.reading.errand import ERRAND, THE_CALL, chain
from tests.sampler.reading.spans import (
    OpenInference,
    Otel,
    assistant,
    read,
    replay,
    span,
    system,
    user,
)

PROSE = "and so the story went on " * 400


def cut(spans, limit):
    return [replace(one, attributes={key: value[:limit] for key, value in one.attributes.items()}) for one in spans]


@pytest.mark.parametrize("limit", [2048, 1000, 4096])
@pytest.mark.parametrize("dialect", [Otel, OpenInference])
@pytest.mark.parametrize("end", ["request", "answer"])
def test_a_cut_request_or_answer_is_a_flaw(end, dialect, limit):
    request, answer = (PROSE, "Done") if end == "request" else ("Go", PROSE)
    spans = replay([user(request), assistant(answer)], dialect)
    spans[1].attributes["metadata"] = json.dumps([PROSE])
    assert read(spans).flaw is None
    assert read(cut(spans, limit)).flaw.startswith(f"truncated: the {end}")


@pytest.mark.parametrize("answer", [PROSE[:2048], "é" * 1023 + "a\N{REPLACEMENT CHARACTER}"])
def test_tempos_limit_is_in_bytes_and_its_setting_is_named(answer):
    assert "max_attribute_bytes" in read([chain("Go", answer)]).flaw


@pytest.mark.parametrize(
    "spans",
    [
        [chain("Go", PROSE[:2047] + ".")],
        [chain(PROSE, PROSE[:2048])],
        [chain('{"why is this not JSON": [1', '{"because": "it stops sh')],
        replay([user("Go"), assistant(PROSE[:2048])]),
    ],
)
def test_text_that_only_resembles_a_cut_is_no_flaw(spans):
    assert read(spans).flaw is None


def test_a_cut_elsewhere_is_no_flaw():
    spans = replay([system(PROSE), *ERRAND[1:]])
    spans[0].attributes["input.value"] = "Go"
    trace = read(cut(spans, 2048))
    assert (trace.flaw, trace.transcript.request, trace.transcript.steps) == (None, "Go", (THE_CALL,))


def test_a_call_whose_result_was_cut_away_is_still_shown():
    spans = replay([system(PROSE), *ERRAND[1:]], tool_spans=False)
    spans[0].attributes["input.value"] = "Go"
    assert read(cut(spans, 2048)).transcript.steps == (replace(THE_CALL, result="[no result was recorded]"),)


@pytest.mark.parametrize(("closing", "role"), [([], "stopped"), ([assistant("")], "outcome")])
def test_ending_on_a_tool_is_told_from_an_empty_reply(closing, role):
    assert read(replay([*ERRAND[:-1], *closing])).transcript.steps[-1].role == role


def test_a_cut_event_is_a_flaw():
    events = [
        Event("gen_ai.user.message", 0, {"content": '[{"text": "Go"}]'}),
        Event("gen_ai.choice", 0, {"message": json.dumps([{"text": PROSE}])[:2048]}),
    ]
    assert read([span(1, {"gen_ai.operation.name": "chat"}, events=events)]).flaw.startswith("truncated: the answer")


@pytest.mark.parametrize(("prompt", "is_cut"), [([], True), ([assistant("Hello"), user("Go")], False)])
def test_the_anthropic_sdks_trimming_matters_once_it_reaches_the_request(prompt, is_cut):
    trace = read([span(1, Otel.model([user(""), *prompt], assistant("Done")) | {"anthropic.content.truncated": True})])
    assert bool(trace.flaw) == is_cut


def test_a_trace_that_its_backend_returned_in_part_is_a_flaw():
    spans = [replace(one, resource={"tracejudge.source.partial": True}) for one in replay(ERRAND)]
    assert "max_bytes_per_trace" in read(spans).flaw


def test_without_its_root_a_trace_needs_a_finished_answer():
    assert read(replay(ERRAND)[1:]).flaw is None
    assert read(replay(ERRAND)[1:-1]).flaw.startswith("unfinished: ")


def test_an_agent_that_crashed_is_judged_and_the_transcript_says_so():
    root, *rest = replay([user("Hello"), assistant("Yes?"), *ERRAND[1:-1]])
    trace = read([replace(root, is_error=True, status_message="Too many turns"), *rest])
    assert (trace.flaw, trace.transcript.answer) == (None, "")
    assert trace.transcript.steps[-1] == Message("outcome", "The run ended with an error: Too many turns")


@pytest.mark.parametrize("count", ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"])
def test_a_reply_that_was_not_recorded_is_not_taken_for_silence(count):
    attributes = Otel.model([user("Go")], assistant("Done")) | {count: 3}
    del attributes["gen_ai.output.messages"]
    assert read([span(1, attributes)]) is Skip.NO_CONTENT
