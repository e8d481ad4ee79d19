"""Stored transcripts as chat messages, and back."""

import json

import jsonschema
import orjson
import pytest
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from pydantic import TypeAdapter

from judgecore.errors import UserError
from judgecore.store import keys
from judgecore.trace import JudgedSpan, Message, OfferedTool, Sample, ToolCall, Trace, Transcript
from rubrics.config import Config
from rubrics.prompt.rendering import render
from sampler.reading.spans.tool_parameters import signature
from tests.sampler.reading.test_recordings import RECORDINGS
from tests.support import evals
from tests.worker.evals.test_exported_rows import RECORDED
from tracejudge.files.trace_files import samples_in_file
from tracejudge.queries.gold_set import dataset_row
from worker.evals.chat_export import chat_messages, chat_tools
from worker.evals.datasets import in_scope, read_items

workspace = evals.workspace
MESSAGE, TOOL = TypeAdapter(ChatCompletionMessageParam), TypeAdapter(ChatCompletionFunctionToolParam)


def exported(transcript=RECORDED):
    sample = Sample(Trace("ab" * 16, 1, JudgedSpan("", 0, 0), transcript), 0, "successes", 1)
    return orjson.loads(orjson.dumps(dataset_row(sample)))


def assert_fit_for_the_chat_api(row):
    open_calls = []
    for message in row["messages"]:
        MESSAGE.validate_python(message)
        assert open_calls == ([message["tool_call_id"]] if message["role"] == "tool" else [])
        open_calls = [call["id"] for call in message.get("tool_calls", ())]
        assert all(
            isinstance(json.loads(call["function"]["arguments"]), dict) for call in message.get("tool_calls", ())
        )
    assert not open_calls
    for tool in row["tools"]:
        TOOL.validate_python(tool)
        jsonschema.Draft202012Validator.check_schema(tool["function"]["parameters"])


def test_every_recording_gives_the_judge_the_same_prompt_after_a_round_trip(workspace, shared_data):
    seen = []
    whole = workspace.folder / "all.jsonl"
    with workspace.dataset_judge() as opened:
        masker = keys.masker(opened.database, opened.settings)
        config = Config.load(workspace.config)
        for name in RECORDINGS:
            for _, sample in samples_in_file(shared_data / "traces" / name, opened.database, config, opened.rubric):
                if isinstance(sample, Sample):
                    stored = sample.trace.transcript
                    assert_fit_for_the_chat_api(row := exported(stored))
                    whole.write_bytes(orjson.dumps(row))
                    read = masker.transcript(in_scope(read_items(whole)[0].transcript, sample.scope))
                    assert (read, render(read, 4000)) == (stored, render(stored, 4000)), name
                    seen.append(stored)
    assert len(seen) > 40
    assert any(step.depth for each in seen for step in each.steps)
    assert any(each.tools for each in seen)
    assert any(each.history for each in seen)


def test_earlier_calls_become_real_calls_and_a_sub_agent_is_one_call():
    history = ("user", "Hi"), ("assistant", '[called a with {"n": 1}]'), ("assistant", "[called b with no arguments]")
    history += ("tool", "of a"), ("tool", "of b"), ("tool", "of nothing"), ("missing", "A turn was lost.")
    transcript = Transcript("Refund", "Done", "Be brief.", tuple(Message(*each) for each in history), RECORDED.steps)
    assert_fit_for_the_chat_api(exported(transcript))
    said = [each["content"] or each["tool_calls"][0]["function"]["name"] for each in chat_messages(transcript)]
    assert said == [
        *("Be brief.", "Hi", "a", "of a", "b", "of b", "tool", "of nothing"),
        *("Refund", "ask_billing", "Policy: 30 days", "Done"),
    ]


def test_a_tool_gets_its_schema_back():
    address = {"type": "object", "properties": {"zip": {"type": "string"}}, "required": ["zip"]}
    properties = {
        "id": {"type": "string", "description": "The order, such as: '#W1' (with the #)"},
        "mode": {"enum": ["a, b", "c|d)", 3], "default": 3},
        "to": {"type": "array", "items": address},
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    tools = OfferedTool("send", "Sends.", signature(schema)), OfferedTool("odd", "", "a: string (:-( ), b: string")
    send, odd = (tool["function"] for tool in chat_tools(Transcript(tools=tools)))
    assert send == {"name": "send", "description": "Sends.", "parameters": schema}
    assert "b: string" in odd["description"]


CALL = {"id": "1", "type": "function", "function": {"name": "delete_account", "arguments": '{"id": 7}'}}
NEW_RUN = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "1", "content": "gone"}]


@pytest.mark.parametrize(
    ("closing", "changes", "answer"),
    [(["Deleted."], {}, "Deleted."), (["Deleted."], {"output": "Gone."}, "Gone."), ([], {}, "")],
)
def test_a_replayed_row_is_judged_on_its_new_messages(closing, changes, answer):
    row = exported()
    row["messages"] = [*row["messages"][:3], *NEW_RUN, *({"role": "assistant", "content": text} for text in closing)]
    transcript = read_items([row | changes])[0].transcript
    assert (transcript.request, transcript.answer, transcript.tools) == (RECORDED.request, answer, RECORDED.tools)
    assert transcript.steps == (ToolCall("delete_account", '{"id": 7}', "gone", False),)


def test_messages_that_were_only_saved_again_keep_the_sub_agents():
    row = exported()
    row["messages"] = [message | {"role": message["role"].title(), "refusal": None} for message in row["messages"]]
    assert read_items([row])[0].transcript == RECORDED
    row["messages"][1]["role"] = "User."
    with pytest.raises(UserError, match="row 1: each of the messages needs one of the roles"):
        read_items([row])


def test_new_tools_take_the_place_of_the_recorded_ones():
    tools = [{"type": "function", "function": {"name": "cancel", "description": "Cancels."}}]
    assert read_items([exported() | {"tools": tools}])[0].transcript.tools == (OfferedTool("cancel", "Cancels."),)


def test_messages_that_contradict_the_input_are_refused():
    with pytest.raises(UserError, match="row 1: the input is not among the user's messages"):
        read_items([exported() | {"input": "Other", "messages": [{"role": "user", "content": "Bye"}]}])
