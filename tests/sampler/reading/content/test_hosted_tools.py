import json
import random

import pytest

from judgecore.trace import Skip
from tests.sampler.reading import provider_replies as replies
from tests.sampler.reading.errand import text
from tests.sampler.reading.provider_replies import ANSWER, FOUND, TROUBLE
from tests.sampler.reading.spans import OpenInference, assistant, prescan, read, span, user

REPLIES = {
    f"{make.__name__} {model}": make(model)
    for make, models in (
        (replies.responses, replies.RESPONSES_TOOLS),
        (replies.anthropic, replies.ANTHROPIC_TOOLS),
        (replies.gemini, replies.GEMINI_TOOLS),
    )
    for model in models
}


def generation(reply, kind="generation"):
    fields = {"type": kind, "input": "Go", "output": json.dumps(reply)}
    return [span(1, {f"langfuse.observation.{key}": value for key, value in fields.items()})]


def flattened(reply):
    """OpenInference flattens the words, and only its copy of the whole reply has what the tool gave."""
    return [span(1, OpenInference.model([user("Go")], assistant(ANSWER)) | {"output.value": json.dumps(reply)})]


def handler(reply):
    return generation(reply, "span")


@pytest.mark.parametrize("record", [generation, flattened, handler])
@pytest.mark.parametrize("name", REPLIES)
def test_a_hosted_tool_is_one_call_before_the_answer(name, record):
    spans = record(REPLIES[name])
    trace = read(spans)
    [call] = trace.transcript.tool_calls
    assert (trace.flaw, trace.transcript.answer, trace.transcript.steps[-1]) == (None, ANSWER, call)
    assert "Harbour" in call.arguments
    assert (call.failed, prescan(spans).failed_tools) == ((True, (call.name,)) if "failed" in name else (False, ()))
    for said in (FOUND, TROUBLE):
        assert (said in call.result) == (said in json.dumps(REPLIES[name]))


def shell(**outcome):
    call = {"type": "shell_call", "id": "s", "call_id": "c", "action": {"commands": ["grep x"]}}
    return [call, {"type": "shell_call_output", "id": "o", "call_id": "c", "output": [outcome]}]


def standard_blocks(status):
    call = {"type": "server_tool_call", "id": "c", "name": "remote_mcp", "args": {}, "extras": {"tool_name": "hours"}}
    return [call, {"type": "server_tool_result", "tool_call_id": "c", "status": status}]


def standard_part(**item):
    return [{"type": "server_tool_call", "id": "c", "name": "hours", "server_tool_call": {"type": "mcp", **item}}]


def standard_pair(**ran):
    response = {"type": "tool_call_response", "id": "c", "response": replies.RAN | ran}
    return [{"type": "tool_call", "id": "c", "name": "bash"}, response]


@pytest.mark.parametrize(
    ("blocks", "name", "failed"),
    [
        (shell(stderr="", outcome={"type": "exit", "exit_code": 1}), "shell", False),
        (shell(stderr="grep: not found", outcome={"type": "exit", "exit_code": 127}), "shell", True),
        (shell(outcome={"type": "timeout"}), "shell", True),
        ([{"type": "mcp_list_tools", "id": "l", "tools": [], "error": "refused"}], "mcp_list_tools", True),
        (standard_part(status="completed", output=FOUND), "hours", False),
        (standard_part(status="failed"), "hours", True),
        (standard_pair(), "bash", False),
        (standard_pair(return_code=1, stderr=TROUBLE), "bash", True),
        (standard_blocks("success"), "hours", False),
        (standard_blocks("error"), "hours", True),
    ],
)
def test_their_kin(blocks, name, failed):
    spans = generation(assistant([*blocks, text(ANSWER)]))
    [call] = read(spans).transcript.steps
    assert (call.name, call.failed, bool(prescan(spans).failed_tools)) == (name, failed, failed)


def test_geminis_searches_and_fetches_are_calls():
    reply = replies.gemini("plain")
    page = {"retrievedUrl": "https://example.com", "urlRetrievalStatus": "URL_RETRIEVAL_STATUS_ERROR"}
    grounding = {"webSearchQueries": ["pool"], "groundingChunks": [{"web": {"title": FOUND}}]}
    reply["candidates"][0] |= {"groundingMetadata": grounding, "urlContextMetadata": {"urlMetadata": [page]}}
    search, fetch = read(generation(reply)).transcript.steps
    assert (search.failed, fetch.failed, prescan(generation(reply)).failed_tools) == (False, True, ("url_context",))
    assert FOUND in search.result


def test_a_cited_sentence_is_not_broken_into_lines():
    blocks = [
        text("It opens "),
        text("at nine") | {"citations": [{"url": "https://example.com"}]},
        text(" on Sundays."),
    ]
    assert read(generation(assistant(blocks))).transcript.answer == ANSWER


def test_a_call_that_awaits_approval_pauses_the_run():
    asked = {"type": "mcp_approval_request", "id": "a", "name": "book", "arguments": "{}", "server_label": "town"}
    assert read(generation({"object": "response", "output": [asked]})) is Skip.PAUSED


def test_no_damage_to_a_reply_or_a_stream_breaks_the_reading():
    chance = random.Random(14)

    def damaged(value):
        if chance.random() < 0.06:
            return chance.choice([None, 3, True, "", "text", [], {}, [[]], [{"type": []}], {"type": {}}])
        if isinstance(value, dict):
            return {key: damaged(held) for key, held in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    streams = (replies.chat_stream, replies.responses_stream, replies.anthropic_stream, replies.gemini_stream)
    whole = [*REPLIES.values(), *(stream(model) for stream in streams for model in ("plain", "call", "code"))]
    for reply in whole * 30:
        assert read(chance.choice([generation, handler])(damaged(reply))).transcript.request == "Go"
