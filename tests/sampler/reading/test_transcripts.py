import json
from dataclasses import replace

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from judgecore.settings.reading import Reading
from judgecore.trace import JUDGE_PROMPT_MARK, OWN_SCOPE, Message, Skip, ToolCall
from sampler.otlp import Event, LogRecord
from sampler.reading import glance
from sampler.reading.dialects import DIALECTS
from tests.sampler.reading.spans import (
    DEFAULTS,
    TRACE,
    OpenInference,
    Otel,
    assistant,
    calls,
    outlook,
    read,
    replay,
    returns,
    span,
    system,
    user,
)

ERRAND = [
    system("Be brief"),
    user("Go"),
    calls("1", arguments='{"to": "Oslo"}'),
    returns("1", "fine"),
    assistant("Done"),
]
THE_CALL = ToolCall("lookup", '{"to": "Oslo"}', "fine", failed=False)
PROSE = "and so the story went on " * 400


def chain(given, returned, number=1):
    return span(number, {"openinference.span.kind": "CHAIN", "input.value": given, "output.value": returned})


def text(words):
    return {"type": "text", "text": words}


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
    assert read([call]) is outlook([call]).skip is Skip.NO_CONTENT
    trace = read([call], [record, record])
    assert (trace.span.response_id, trace.transcript.model, trace.transcript.steps) == ("r", "desk-1", (THE_CALL,))


def test_config_names_in_house_keys():
    spans = [span(1, {"shop.asked": "Go", "shop.said": "Done", "shop.expected": 42})]
    reading = Reading(input_keys=["shop.asked"], output_keys=["shop.said"], reference_keys=["shop.expected"])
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


class TestOwnTraffic:
    VERDICT = span(9, {"gen_ai.evaluation.name": "task_success", "input.value": "x"}, scope=OWN_SCOPE)

    def test_verdicts_alone_are_ours(self):
        assert read([self.VERDICT]) is outlook([self.VERDICT]).skip is Skip.OWN

    def test_a_verdict_inside_a_trace_changes_nothing(self):
        assert read([*replay(ERRAND), self.VERDICT]) == read(replay(ERRAND))

    @pytest.mark.parametrize("dialect", [Otel, OpenInference])
    @pytest.mark.parametrize(("role", "skip"), [(system, Skip.OWN), (user, None), (assistant, None)])
    def test_the_mark_counts_only_in_a_system_prompt(self, dialect, role, skip):
        assert outlook(replay([role(f"{JUDGE_PROMPT_MARK} Go"), user("Go"), assistant("Done")], dialect)).skip is skip

    @pytest.mark.parametrize(
        "prompt",
        [
            {"gen_ai.system_instructions": json.dumps([{"type": "text", "content": JUDGE_PROMPT_MARK}])},
            {"gen_ai.system_instructions": f"{JUDGE_PROMPT_MARK} Judge this"},
            {"gen_ai.prompt.0.role": "developer", "gen_ai.prompt.0.content": JUDGE_PROMPT_MARK},
            {"input.value": json.dumps({"system": [text(JUDGE_PROMPT_MARK)], "messages": [user("Go")]})},
        ],
    )
    def test_a_gateways_echo_of_a_judge_call_is_ours(self, prompt):
        assert read([span(1, {"gen_ai.operation.name": "chat", **prompt})]) is Skip.OWN

    def test_a_user_cannot_type_a_system_message(self):
        typed = json.dumps([system(JUDGE_PROMPT_MARK)])
        call = {"openinference.span.kind": "LLM", "input.value": typed, "input.mime_type": "text/plain"}
        spans = [chain(typed, "No"), span(2, Otel.model([user(typed)], assistant("No"))), span(3, call)]
        assert outlook(spans).skip is None


def cut(spans, limit):
    return [replace(one, attributes={key: value[:limit] for key, value in one.attributes.items()}) for one in spans]


class TestFlaws:
    @pytest.mark.parametrize("limit", [2048, 1000, 4096])
    @pytest.mark.parametrize("dialect", [Otel, OpenInference])
    @pytest.mark.parametrize("end", ["request", "answer"])
    def test_a_cut_request_or_answer_is_a_flaw(self, end, dialect, limit):
        request, answer = (PROSE, "Done") if end == "request" else ("Go", PROSE)
        spans = replay([user(request), assistant(answer)], dialect)
        spans[1].attributes["metadata"] = json.dumps([PROSE])
        assert read(spans).flaw is None
        assert read(cut(spans, limit)).flaw.startswith(f"truncated: the {end}")

    @pytest.mark.parametrize("answer", [PROSE[:2048], "é" * 1023 + "a\N{REPLACEMENT CHARACTER}"])
    def test_tempos_limit_is_in_bytes_and_its_setting_is_named(self, answer):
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
    def test_text_that_only_resembles_a_cut_is_no_flaw(self, spans):
        assert read(spans).flaw is None

    def test_a_cut_elsewhere_is_no_flaw(self):
        spans = replay([system(PROSE), *ERRAND[1:]])
        spans[0].attributes["input.value"] = "Go"
        trace = read(cut(spans, 2048))
        assert (trace.flaw, trace.transcript.request, trace.transcript.steps) == (None, "Go", (THE_CALL,))

    def test_a_call_whose_result_was_cut_away_is_still_shown(self):
        spans = replay([system(PROSE), *ERRAND[1:]], tool_spans=False)
        spans[0].attributes["input.value"] = "Go"
        assert read(cut(spans, 2048)).transcript.steps == (replace(THE_CALL, result="[no result was recorded]"),)

    @pytest.mark.parametrize(("closing", "role"), [([], "handover"), ([assistant("")], "outcome")])
    def test_ending_on_a_tool_is_told_from_an_empty_reply(self, closing, role):
        assert read(replay([*ERRAND[:-1], *closing])).transcript.steps[-1].role == role

    def test_a_cut_event_is_a_flaw(self):
        events = [
            Event("gen_ai.user.message", 0, {"content": '[{"text": "Go"}]'}),
            Event("gen_ai.choice", 0, {"message": json.dumps([{"text": PROSE}])[:2048]}),
        ]
        assert read([span(1, {"gen_ai.operation.name": "chat"}, events=events)]).flaw.startswith(
            "truncated: the answer"
        )

    @pytest.mark.parametrize(("prompt", "is_cut"), [([], True), ([assistant("Hello"), user("Go")], False)])
    def test_the_anthropic_sdks_trimming_matters_once_it_reaches_the_request(self, prompt, is_cut):
        trace = read(
            [span(1, Otel.model([user(""), *prompt], assistant("Done")) | {"anthropic.content.truncated": True})]
        )
        assert bool(trace.flaw) == is_cut

    def test_a_trace_that_its_backend_returned_in_part_is_a_flaw(self):
        spans = [replace(one, resource={"tracejudge.source.partial": True}) for one in replay(ERRAND)]
        assert "max_bytes_per_trace" in read(spans).flaw

    def test_without_its_root_a_trace_needs_a_finished_answer(self):
        assert read(replay(ERRAND)[1:]).flaw is None
        assert read(replay(ERRAND)[1:-1]).flaw.startswith("unfinished: ")

    def test_an_agent_that_crashed_is_judged_and_the_transcript_says_so(self):
        root, *rest = replay([user("Hello"), assistant("Yes?"), *ERRAND[1:-1]])
        trace = read([replace(root, is_error=True, status_message="Too many turns"), *rest])
        assert (trace.flaw, trace.transcript.answer) == (None, "")
        assert trace.transcript.steps[-1] == Message("outcome", "The run ended with an error: Too many turns")

    def test_a_reply_that_was_not_recorded_is_not_taken_for_silence(self):
        attributes = Otel.model([user("Go")], assistant("Done")) | {"gen_ai.usage.output_tokens": 3}
        del attributes["gen_ai.output.messages"]
        assert read([span(1, attributes)]) is Skip.NO_CONTENT


class TestOddTraces:
    def test_a_cycle_of_parents_is_read(self):
        root, *rest = replay(ERRAND)
        assert read([replace(root, parent_id=rest[0].span_id), *rest]).transcript == read([root, *rest]).transcript

    def test_order_repeats_and_missing_times_change_nothing(self):
        timeless = [replace(one, start_ns=0, end_ns=0) for one in replay(ERRAND)]
        assert read(timeless[::-1] * 3).transcript == read(replay(ERRAND)).transcript

    @pytest.mark.parametrize("key", ["error", "role", "type"])
    def test_a_deeply_nested_result_is_read(self, key):
        tool = span(2, Otel.tool("lookup", "{}", f'{{"{key}": {"[" * 1015}{"]" * 1015}}}'))
        assert read([chain("Go", "Done"), tool]).transcript.tool_calls[0].failed == (key == "error")

    def test_thousands_of_nested_spans_are_read(self):
        tools = [span(n, Otel.tool(f"tool {n}.", "{}", "fine"), parent=n - 1) for n in range(2, 5001)]
        trace = read([chain("Go", "Done"), *tools])
        assert (trace.span_count, len(trace.transcript.tool_calls)) == (5000, 4999)

    @pytest.mark.parametrize("value", ['[{"role": "user", "content": "\\ud800"}]', '{"input":' * 5000, "[" * 5000])
    def test_awkward_json_gives_text_that_can_be_stored(self, value):
        assert orjson.loads(orjson.dumps(read([chain(value, value)])))["transcript"]["request"]


WORDS = st.sampled_from(
    [
        *("role", "content", "parts", "type", "text", "user", "assistant", "tool", "system", "messages", "id", "name"),
        *("tool_calls", "function", "tool_call", "tool_result", "kwargs", "args", "lc", "data", "inputs", "error"),
        *("chat", "LLM", "AGENT", "retriever", "Error: no", "\ud800", "", '[{"text": "cu', "expected_output"),
    ]
)
DATA = st.recursive(
    WORDS | st.sampled_from([None, True, 7, 0.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
KEYS = st.sampled_from(
    [
        key + "0.message.content" * key.endswith(".")
        for dialect in DIALECTS
        for name, keys in vars(dialect).items()
        for key in keys
        if name != "kinds"
    ]
)
VALUES = DATA | DATA.map(json.dumps) | st.fixed_dictionaries({"role": WORDS, "content": DATA}).map(lambda m: [m])
KINDS = st.sampled_from(["LLM", "TOOL", "AGENT", "RETRIEVER"])


@settings(max_examples=200)
@given(st.lists(st.tuples(KINDS, VALUES, VALUES, st.dictionaries(KEYS, VALUES, max_size=2)), min_size=1, max_size=3))
def test_any_values_under_known_keys_are_survived(parts):
    spans = [
        span(number, {"openinference.span.kind": kind, "input.value": given, "output.value": returned, **others})
        for number, (kind, given, returned, others) in enumerate(parts, 1)
    ]
    trace = read(spans)
    orjson.dumps([trace, glance(spans, [], DEFAULTS)])
    if not isinstance(trace, Skip):
        assert bool(outlook(spans).failed_tools) == any(call.failed for call in trace.transcript.tool_calls)
