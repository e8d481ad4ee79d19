import json

import pytest

from sampler.otlp.records import Event
from tests.sampler.reading import provider_replies as replies
from tests.sampler.reading.errand import chain, text
from tests.sampler.reading.provider_replies import ANSWER, ARGUMENTS, PIECES, server_sent
from tests.sampler.reading.spans import Otel, assistant, prescan, read, span, user


def langchain_stream(model):
    chunk = {"type": "AIMessageChunk", "content": "", "tool_call_chunks": []}
    chunks = [chunk | {"content": piece} for piece in PIECES]
    if model == "call":
        calls = [{"name": "hours", "id": "c1", "args": ""}, *({"args": piece} for piece in ARGUMENTS)]
        chunks = [chunk | {"tool_call_chunks": [call | {"index": 0}]} for call in calls]
    return [*chunks, chunk | {"chunk_position": "last"}]


STREAMS = [
    *(replies.chat_stream, replies.responses_stream, replies.anthropic_stream, replies.gemini_stream),
    langchain_stream,
]
FORMS = {
    "list": json.dumps,
    "events": server_sent,
    "list of events": lambda chunks: json.dumps([server_sent([chunk]) for chunk in chunks]),
    "lines": lambda chunks: "\n".join(map(json.dumps, chunks)),
    "run together": lambda chunks: "".join(map(json.dumps, chunks)),
    "printed lines": lambda chunks: "\n".join(map(str, chunks)),
}
MODEL = span(2, Otel.model([user("Go")], assistant(ANSWER)))


def yielded(pieces, output):
    """As MLflow records a generator."""
    root = chain("Go", json.dumps(output))
    root.events = [
        Event(f"mlflow.chunk.item.{index}", index, {"mlflow.chunk.value": json.dumps(piece)})
        for index, piece in enumerate(pieces)
    ]
    return root


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stream", STREAMS)
def test_chunks_are_put_together(stream, form):
    trace = read([chain("Go", FORMS[form](stream("plain")))])
    assert (trace.flaw, trace.transcript.answer, trace.transcript.steps) == (None, ANSWER, ())
    trace = read([chain("Go", FORMS[form](stream("call")))])
    [call] = trace.transcript.tool_calls
    assert (trace.flaw, call.name, json.loads(call.arguments)) == (None, "hours", {"pool": "Harbour"})


@pytest.mark.parametrize("stream", [replies.responses_stream, replies.anthropic_stream])
def test_a_hosted_tool_fails_in_a_stream_that_only_the_handler_recorded(stream):
    model = {"mlflow.spanType": "CHAT_MODEL", "mlflow.spanInputs": '"Go"'}
    model["mlflow.spanOutputs"] = '"<anthropic.Stream object at 0x7f1ca504f790>"'
    spans = [chain("Go", json.dumps(stream("web-failed"))), span(2, model)]
    [call] = read(spans).transcript.tool_calls
    assert (prescan(spans).failed_tools, read(spans).transcript.answer) == (("web_search",), ANSWER)
    assert call.failed
    assert "Harbour" in call.arguments


def test_an_agents_completions_are_kept_apart():
    chunks = [*replies.chat_stream("plain"), *replies.chat_stream("plain")]
    assert read([chain("Go", json.dumps(chunks))]).transcript.answer == ANSWER


@pytest.mark.parametrize(
    "output",
    [
        [assistant(piece) for piece in PIECES],
        [text(piece) for piece in PIECES],
        [{"token": piece} for piece in PIECES],
        [{"input": "Go"}, {"context": []}, *({"answer": piece} for piece in PIECES)],
        [{"event": "on_chat_model_stream", "data": {"chunk": chunk}} for chunk in langchain_stream("plain")],
        list(PIECES),
        [[chunk, {"langgraph_node": "model"}] for chunk in langchain_stream("plain")],
        [{"messages": [user("Go")]}, {"messages": [user("Go"), assistant(ANSWER)]}],
        [{"plan": {"steps": 1}}, {"model": {"messages": [assistant(ANSWER)]}}],
        [{"message": assistant(piece), "done": False} for piece in PIECES],
        [event for event in replies.responses_stream("plain") if "delta" in event],
        [event for event in replies.anthropic_stream("plain") if "delta" in event],
        "".join(f"data: {piece}\n\n" for piece in [*PIECES, "[DONE]"]),
        server_sent([{"type": "status", "content": "Searching"}, *({"type": "token", "content": p} for p in PIECES)]),
    ],
)
def test_an_applications_own_chunks_are_put_together(output):
    recorded = output if isinstance(output, str) else json.dumps(output)
    assert read([chain("Go", recorded)]).transcript.answer == ANSWER


@pytest.mark.parametrize("output", [PIECES, PIECES[-1], ANSWER])
def test_a_generators_words_are_joined_under_mlflow(output):
    assert read([yielded(PIECES, output)]).transcript.answer == ANSWER


def test_pieces_that_each_hold_all_the_text_so_far_give_it_once():
    growing = [ANSWER[:5], ANSWER[:12], ANSWER]
    assert read([yielded(growing, growing)]).transcript.answer == ANSWER


LOST = [
    "<generator object reply at 0x7f00aa001230>",
    "<async_generator object Desk.reply.<locals>.pieces at 0x7f00aa001230>",
    "<starlette.responses.StreamingResponse object at 0x7f00aa001230>",
    "<APIResponse [200 OK] type=<class 'anthropic.types.message.Message'>>",
    "[object AsyncGenerator]",
    "[ChatCompletionChunk(id='r1', choices=[Choice(delta=ChoiceDelta(content='It op'))])]",
    json.dumps({"body_iterator": "<async_generator>", "status_code": 200}),
    json.dumps(replies.chat_stream("plain")[-3]),
    json.dumps(replies.anthropic_stream("plain")[-1]),
    json.dumps(langchain_stream("plain")[-1]),
    server_sent([{"step": 1}, {"step": 2}]),
]


@pytest.mark.parametrize("output", LOST)
def test_a_stream_that_was_not_recorded_gets_no_score(output):
    assert read([chain("Go", output)]).flaw.startswith("not_recorded: the reply was a stream")


@pytest.mark.parametrize(
    "output", [*LOST, PIECES[-1], "\n".join(PIECES), json.dumps(replies.gemini_stream("plain")[-1])]
)
def test_the_models_whole_reply_is_preferred_to_pieces_of_it(output):
    trace = read([chain("Go", output), MODEL])
    assert (trace.flaw, trace.transcript.answer, trace.transcript.steps) == (None, ANSWER, ())


@pytest.mark.parametrize(
    "answer",
    [
        '["red", "green", "blue"]',
        '[{"content": "red"}, {"content": "green"}, {"content": "blue"}]',
        '[{"token": "Oslo", "tag": "place"}, {"token": "is", "tag": "verb"}]',
        '{"name": "Ann"}\n{"name": "Bo"}',
        "data: 3 rows",
        "data: one\n\ndata: two\n\nThat is how events are written.",
        "<b>Nine</b>",
        "on Sundays.",
    ],
)
def test_an_answer_that_only_resembles_a_stream_is_kept(answer):
    assert read([chain("Go", answer), span(2, Otel.model([user("Go")], assistant(f"So: {answer}")))]).flaw is None
    assert read([chain("Go", answer)]).transcript.answer == answer


def test_pieces_that_look_like_messages_are_known_by_the_models_reply():
    pieces = [assistant("It opens at nine on"), assistant("Sundays.")]
    assert read([chain("Go", json.dumps(pieces)), MODEL]).transcript.answer == ANSWER


def test_whole_messages_are_not_joined():
    messages = [assistant("I will look."), assistant("Found it."), assistant(ANSWER)]
    assert read([chain("Go", json.dumps(messages))]).transcript.answer == ANSWER


def test_a_stream_that_the_application_changed_is_what_the_user_got():
    pieces = ["I can", "not ", "say."]
    assert read([yielded(pieces, pieces), MODEL]).transcript.answer == "I cannot say."


@pytest.mark.parametrize("form", FORMS)
def test_a_stream_that_was_cut_gets_no_score(form):
    assert read([chain("Go", FORMS[form](replies.chat_stream("plain"))[:777])]).flaw
