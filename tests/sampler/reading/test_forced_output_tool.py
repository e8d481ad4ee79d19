import json

import pytest

from tests.sampler.reading.spans import OpenInference, calls, read, span, user

STATE = '{"state": "dispatched"}'


def model_call(number, tool, tool_choice):
    attributes = OpenInference.model([user("Where is it?")], calls("c1", tool, STATE))
    return span(number, attributes | {"llm.invocation_parameters": json.dumps({"tool_choice": tool_choice})})


@pytest.mark.parametrize("choice", ["required", {"type": "any"}, {"type": "tool", "name": "ParcelState"}])
def test_a_forced_call_to_a_class_is_the_answer_when_only_the_sdk_is_traced(choice):
    transcript = read([model_call(1, "ParcelState", choice)]).transcript
    assert (transcript.answer, transcript.steps) == (STATE, ())


@pytest.mark.parametrize(("tool", "choice"), [("track", "required"), ("Track", "auto"), ("Track", {"type": "auto"})])
def test_any_other_call_is_still_a_call(tool, choice):
    transcript = read([model_call(1, tool, choice)]).transcript
    assert (transcript.answer, [call.name for call in transcript.tool_calls]) == ("", [tool])


def test_a_forced_call_that_ran_is_no_answer():
    ran = span(3, OpenInference.tool("Track", STATE, "In Oslo"))
    transcript = read([span(1, OpenInference.agent()), model_call(2, "Track", "required"), ran]).transcript
    assert (transcript.answer, transcript.tool_calls[0].result) == ("", "In Oslo")
