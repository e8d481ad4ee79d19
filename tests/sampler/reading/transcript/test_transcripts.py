import json
from dataclasses import replace

import pytest

from judgecore.settings.reading import ReadingSettings
from judgecore.trace import Message, Skip
from sampler.otlp.records import LogRecord
from tests.sampler.reading.errand import ERRAND, THE_CALL, chain, text
from tests.sampler.reading.spans import (
    TRACE,
    OpenInference,
    Otel,
    assistant,
    prescan,
    read,
    replay,
    span,
    user,
)

ARGUMENTS = {"to": "Oslo"}
PROVIDERS = {
    "openai chat": ({"messages": ERRAND[:-1]}, {"choices": [{"message": ERRAND[-1]}]}),
    "openai responses": (
        {
            "instructions": "Be brief",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
                {"type": "reasoning", "id": "r", "summary": []},
                {"type": "function_call", "id": "f", "call_id": "1", "name": "lookup", "arguments": '{"to":"Oslo"}'},
                {"type": "function_call_output", "call_id": "1", "output": "fine"},
            ],
        },
        {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}]},
    ),
    "anthropic": (
        {
            "system": [text("Be brief")],
            "messages": [
                user("Go"),
                assistant([{"type": "tool_use", "id": "1", "name": "lookup", "input": ARGUMENTS}]),
                user([{"type": "tool_result", "tool_use_id": "1", "content": [text("fine")]}]),
            ],
        },
        assistant([{"type": "thinking", "thinking": "Hm"}, text("Done")]),
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "Be brief"}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Go"}]},
                {"role": "model", "parts": [{"functionCall": {"name": "lookup", "args": ARGUMENTS}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": {"result": "fine"}}}]},
            ],
        },
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Done"}]}}]},
    ),
    "bedrock": (
        {
            "system": [{"text": "Be brief"}],
            "messages": [
                user([{"text": "Go"}]),
                assistant([{"toolUse": {"toolUseId": "1", "name": "lookup", "input": ARGUMENTS}}]),
                user([{"toolResult": {"toolUseId": "1", "content": [{"text": "fine"}]}}]),
            ],
        },
        {"output": {"message": assistant([{"text": "Done"}])}},
    ),
}


@pytest.mark.parametrize("encode", [json.dumps, dict])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_providers_own_request_and_reply_are_understood(provider, encode):
    request, reply = map(encode, PROVIDERS[provider])
    attributes = {"langfuse.observation.input": request, "langfuse.observation.output": reply}
    transcript = read([span(1, {"langfuse.observation.type": "generation", **attributes})]).transcript
    assert (transcript.system, transcript.request, transcript.answer) == ("Be brief", "Go", "Done")
    assert transcript.steps == (THE_CALL,)


def test_one_span_may_mix_dialects():
    attributes = {"ai.prompt.messages": json.dumps([user("Go")]), "gen_ai.completion.0.content": "Done"}
    trace = read([span(1, attributes | {"llm.model_name": "desk-1", "session.id": "s", "enduser.id": "ann"})])
    assert (trace.transcript.request, trace.transcript.answer, trace.transcript.model) == ("Go", "Done", "desk-1")
    assert (trace.conversation_id, trace.user_id) == ("s", "ann")


def test_content_in_a_log_record_joins_its_span():
    call = span(1, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "desk-1", "gen_ai.response.id": "r"})
    content = {key: value for key, value in Otel.model(ERRAND[:-1], ERRAND[-1]).items() if key.endswith("messages")}
    record = LogRecord(TRACE, call.span_id, "gen_ai.client.inference.operation.details", 1, None, content)
    assert read([call]) is prescan([call]).skip is Skip.NO_CONTENT
    trace = read([call], [record, record])
    assert (trace.span.response_id, trace.transcript.model, trace.transcript.steps) == ("r", "desk-1", (THE_CALL,))


def test_config_names_in_house_keys():
    spans = [span(1, {"shop.asked": "Go", "shop.said": "Done", "shop.expected": 42})]
    reading = ReadingSettings(input_keys=["shop.asked"], output_keys=["shop.said"], reference_keys=["shop.expected"])
    transcript = read(spans, reading=reading).transcript
    assert read(spans) is Skip.NOT_LLM
    assert (transcript.request, transcript.answer, transcript.reference) == ("Go", "Done", "42")


def test_calls_seen_by_two_instrumentations_appear_once():
    spans = replay(ERRAND)
    others = replay(ERRAND, OpenInference)[1:]
    spans += [replace(one, span_id=f"b{one.span_id[1:]}", scope="other", start_ns=one.start_ns + 1) for one in others]
    spans.append(span(9, {"mcp.method.name": "tools/call"}, parent=5, start=52, name="tools/call lookup"))
    assert read(spans).transcript.steps == (THE_CALL,)


def test_equal_calls_in_parallel_stay_apart():
    tools = [span(number, OpenInference.tool("roll", "{}", "6"), start=20) for number in (2, 3)]
    assert len(read([chain("Go", "Done"), *tools]).transcript.tool_calls) == 2


def test_a_model_inside_a_tool_does_not_speak_to_the_user():
    inner = span(9, Otel.model([user("Summarise")], assistant("A summary")), parent=5, start=900)
    transcript = read([*replay(ERRAND), inner]).transcript
    assert (transcript.answer, transcript.steps) == ("Done", (THE_CALL,))


def test_a_run_that_recorded_only_the_last_turn_is_read_from_its_first():
    spans = replay([user("Hello"), assistant("Yes?"), user("Go"), assistant("Done")])
    spans[0].attributes |= {"input.value": "Go", "output.value": "Done"}
    transcript = read(spans).transcript
    assert (transcript.request, transcript.steps) == ("Hello", (Message("assistant", "Yes?"), Message("user", "Go")))


def test_json_that_a_user_typed_stays_their_text():
    typed = '[{"type": "tool_result", "is_error": true, "content": "no"}]'
    transcript = read(replay([user(typed), assistant("Done")], OpenInference)).transcript
    assert (transcript.request, transcript.steps) == (typed, ())


@pytest.mark.parametrize(
    ("output", "is_paused"), [('{"__interrupt__": ["Sure?"]}', True), ('Check "__interrupt__": it is set', False)]
)
def test_a_graphs_returned_state_can_show_a_pause(output, is_paused):
    assert (read([chain("Go", output)]) is Skip.PAUSED) == is_paused


@pytest.mark.parametrize("dump", ["Reply(text='Done')", "<generator object run at 0x1>", "{'state': Reply()}"])
def test_a_dump_of_objects_gives_way_to_the_models_messages(dump):
    transcript = read([chain(dump, dump), *replay(ERRAND)[1:]]).transcript
    assert (transcript.request, transcript.answer) == ("Go", "Done")


def test_steps_beside_the_model_calls_are_not_the_request_or_answer():
    load, save = chain("profile 7", "Ann", number=2), chain("row", "saved", number=9)
    transcript = read([span(1, {}), load, *replay(ERRAND)[1:], save]).transcript
    assert (transcript.request, transcript.answer, transcript.steps) == ("Go", "Done", (THE_CALL,))


def test_pydantic_ais_first_format_is_read():
    events = [{**message, "event.name": f"gen_ai.{message['role']}.message"} for message in ERRAND[:-1]]
    events.append({"event.name": "gen_ai.choice", "index": 0, "message": ERRAND[-1]})
    transcript = read([span(1, {"gen_ai.operation.name": "chat", "events": json.dumps(events)})]).transcript
    assert (transcript.request, transcript.answer, transcript.steps) == ("Go", "Done", (THE_CALL,))


def test_a_structured_answer_is_shown_whole():
    answer = '{"answer": "Oslo", "source": "atlas"}'
    assert read([chain("Go", answer), span(2, Otel.model([user("Go")], assistant(answer)))]).transcript.answer == answer


@pytest.mark.parametrize(
    "retriever",
    [
        {
            "traceloop.span.kind": "task",
            "gen_ai.operation.name": "retrieval",
            "traceloop.entity.output": '{"documents": [{"page_content": "Fact"}]}',
        },
        {
            "langsmith.span.kind": "retriever",
            "gen_ai.operation.name": "embeddings",
            "gen_ai.completion": '{"documents": ["Fact"]}',
        },
        {"mlflow.spanType": '"RETRIEVER"', "mlflow.spanOutputs": '[{"page_content": "Fact"}]'},
    ],
)
def test_retrieved_text_is_found(retriever):
    assert read([chain("Go", "Done"), span(2, retriever)]).transcript.retrieved == ("Fact",)


def test_images_become_placeholders_but_long_text_stays():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400}}
    answer = f"{'ACGT' * 500} ![](data:image/png;base64,{'A' * 400})"
    transcript = read([chain(json.dumps([user([text("Look"), image])]), answer)]).transcript
    assert transcript.request == "Look\n[image]"
    assert transcript.answer == f"{'ACGT' * 500} ![](data:image/png;base64,[300 bytes of binary data])"


def test_a_list_that_lost_attributes_to_the_count_limit_is_read_from_its_other_copy():
    messages = [message for turn in range(40) for message in (user(f"Q{turn}"), assistant(f"A{turn}"))]
    attributes = {"input.value": json.dumps({"messages": messages[:-1]}), "output.value": "A39"}
    attributes |= OpenInference.model(messages[:-1], messages[-1])
    transcript = read([span(1, dict(list(attributes.items())[:128]))]).transcript
    assert (transcript.request, transcript.answer) == ("Q39", "A39")
