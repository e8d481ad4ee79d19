"""The shapes of single frameworks. Those of Spring AI, the Claude Agent SDK and speech models follow their source."""

import json
from dataclasses import replace

import pytest

from judgecore.trace import Message, Skip, ToolCall
from tests.sampler.reading.errand import ERRAND, THE_CALL, chain
from tests.sampler.reading.spans import Otel, assistant, calls, prescan, read, replay, returns, span, system, user

HOURS = '{"pool": "Harbour"}'


def ends_of(spans):
    trace = read(spans)
    assert trace.flaw is None
    return trace.transcript.request, trace.transcript.steps, trace.transcript.answer


def test_mastra():
    agent = {"mastra.agent_run.input": "Go", "mastra.agent_run.output": '{"text": "Done", "files": []}'}
    prompt = [user("Go"), assistant("[tool: lookup]"), {"role": "tool", "content": "[tool-result: lookup]"}]
    model = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(prompt)}
    tool = Otel.tool("lookup", THE_CALL.arguments, "fine")
    assert ends_of([span(1, Otel.agent() | agent), span(2, tool), span(3, model)]) == ("Go", (THE_CALL,), "Done")


def pipecat(operation, **attributes):
    return {"gen_ai.operation.name": operation, "gen_ai.request.model": f"{operation}-1", **attributes}


def test_pipecat():
    said = pipecat("chat", input=json.dumps(ERRAND[:-1]), output="Done")
    spans = [span(1, {}), span(2, pipecat("stt", transcript="Go")), span(3, said), span(4, pipecat("tts", text="Done"))]
    assert (ends_of(spans), prescan(spans).model) == (("Go", (THE_CALL,), "Done"), "chat-1")


def test_pipecat_with_a_speech_to_speech_model():
    turns = [pipecat("stt", transcript="Hello"), pipecat("llm_response", output="Yes?")]
    turns += [pipecat("stt", transcript="Go"), pipecat("llm_response", output="Done")]
    spans = [span(number, attributes) for number, attributes in enumerate([{}, *turns], 1)]
    assert ends_of(spans) == ("Hello", (Message("assistant", "Yes?"), Message("user", "Go")), "Done")


def test_pipecats_keys_mean_nothing_on_an_ordinary_span():
    assert read([span(1, {"input": "a.csv", "output": "b.csv"})]) is Skip.NOT_LLM


@pytest.mark.parametrize("prefix", ["lk.", "lk.pii."])
def test_livekit(prefix):
    turn = {f"{prefix}user_input": "Go", f"{prefix}response.text": "Done"}
    tool = {
        "lk.function_tool.name": "lookup",
        f"{prefix}function_tool.output": "Busy.",
        "lk.function_tool.is_error": True,
    }
    model = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "desk-1"}
    spans = [span(1, turn), span(2, tool), span(3, model), span(4, {"gen_ai.request.model": "voice-1"})]
    assert ends_of(spans) == ("Go", (ToolCall("lookup", "", "Busy.", failed=True),), "Done")
    assert prescan(spans).model == "desk-1"


@pytest.mark.parametrize("operation", ["framework", "execute_tool"])
def test_spring_ai(operation):
    tool = {
        "gen_ai.operation.name": operation,
        "spring.ai.kind": "tool_call",
        "spring.ai.tool.definition.name": "lookup",
    }
    tool |= {"spring.ai.tool.call.arguments": THE_CALL.arguments, "spring.ai.tool.call.result": '"fine"'}
    prompt = '["Be brief", "Hello", "Yes?", "Go to "Oslo"\nnow", "null", ""]'
    model = {"gen_ai.operation.name": "chat", "gen_ai.prompt": prompt, "gen_ai.completion": '["Say "done""]'}
    spans = [span(1, {"spring.ai.kind": "chat_client"}), span(2, tool), span(3, model)]
    assert ends_of(spans) == ('Go to "Oslo"\nnow', (THE_CALL,), 'Say "done"')
    transcript = read(spans).transcript
    assert (transcript.system, [message.role for message in transcript.history]) == ("Be brief", ["user", "assistant"])


@pytest.mark.parametrize("closing", [{"output.value": "Done"}, {}])
def test_the_claude_agent_sdk_under_a_parent_that_is_elsewhere(closing):
    said = {"0.message.content.0": "Let me look.", "0.message.tool_calls.0.tool_call.function.name": "lookup"}
    said |= {"0.message.role": "assistant", "1.message.role": "assistant", "1.message.content.0": "Done"}
    agent = {"openinference.span.kind": "AGENT", "input.value": "Go", **closing}
    agent |= {f"llm.output_messages.{key}": value for key, value in said.items()}
    tool = span(2, Otel.tool("lookup", THE_CALL.arguments, "fine"))
    trace = read([replace(span(1, agent), parent_id="f" * 16), tool])
    assert (trace.flaw, trace.transcript.answer, trace.transcript.tool_calls) == (None, "Done", [THE_CALL])


@pytest.mark.parametrize(
    ("accepted", "state"),
    [("Returning structured response: pool='Harbour'", {}), ("Noted.", {"structured_response": json.loads(HOURS)})],
)
def test_langchains_structured_response_is_the_answer(accepted, state):
    messages = [user("Go"), calls("1", "Hours", HOURS), returns("1", accepted)]
    spans = [chain("Go", json.dumps({"messages": messages, **state})), span(2, Otel.model(messages[:1], messages[1]))]
    assert ends_of(spans)[2] == HOURS


@pytest.mark.parametrize(
    ("tool", "accepted"),
    [("set_model_response", HOURS), ("Hours", "Successfully validated Hours structured output")],
)
def test_an_output_tool_with_a_span_gives_the_answer(tool, accepted):
    assert ends_of(replay([user("Go"), calls("1", tool, HOURS), returns("1", accepted)]))[2] == HOURS


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ({"response_type": "ERROR_HANDLED_BY_REFLECT_AND_RETRY_PLUGIN", "reflection_guidance": "Think."}, True),
        ({"error_type": "ConnectionError", "error_details": "offline", "retry_count": 1}, True),
        ({"errorType": "TypeError", "errorMessage": "x is not a function", "stackTrace": []}, True),
        ({"exception": "ValueError", "message": "locked"}, True),
        ("Tool 'lookup' failed after 3 attempts with ValueError: locked", True),
        ("The function `lookup` failed and returned no result.", True),
        ({"error_type": "timeout", "count": 12, "service": "mail"}, False),
        ({"error_code": 0, "message": "sent"}, False),
        ({"exception": None, "status": "ok"}, False),
    ],
)
def test_an_exception_that_middleware_turned_into_a_result(result, failed):
    recorded = result if isinstance(result, str) else json.dumps(result)
    spans = replay([user("Go"), calls("1"), returns("1", recorded), assistant("Done")])
    assert (read(spans).transcript.tool_calls[0].failed, bool(prescan(spans).failed_tools)) == (failed, failed)


def test_a_bare_error_type_does_not_hide_what_the_model_was_told():
    spans = replay([system("Be brief"), user("Go"), calls("1"), returns("1", "The line is busy."), assistant("Done")])
    tool = spans[2].attributes
    del tool["gen_ai.tool.call.result"]
    tool["error.type"] = "tool_error"
    assert read(spans).transcript.tool_calls == [ToolCall("lookup", "{}", "The line is busy.", failed=True)]
