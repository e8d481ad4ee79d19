"""Rows that `labels` wrote and that someone then changed."""

from dataclasses import asdict, replace

import pytest

from judgecore.errors import UserError
from judgecore.trace import Agent, Message, OfferedTool, ToolCall, Transcript
from tests.support import evals
from tests.support.replay import reply
from worker.evals.datasets import read_items
from worker.evals.gate import run_gate

workspace = evals.workspace

RECORDED = Transcript(
    request="Refund order 7",
    answer="Refunded.",
    system="Be brief.",
    history=(Message("user", "Hello"),),
    steps=(
        ToolCall("ask_billing", "{}", "Policy: 30 days", False, "desk"),
        ToolCall("refund", "7", "ok", False, "billing", depth=1),
    ),
    retrieved=("Policy: 30 days", "Opening hours"),
    model="agent-model",
    tools=(OfferedTool("ask_billing", "Asks billing."),),
    agent="desk",
    other_agents=(Agent("billing", "Refund once."),),
)
DELETE = {"name": "delete_account", "arguments": "7", "result": "gone"}
DELETED = (ToolCall("delete_account", "7", "gone", False),)
RERUN = replace(RECORDED, retrieved=("Opening hours",), other_agents=())


def row(recorded=RECORDED, **changes):
    exported = {"input": recorded.request, "output": recorded.answer, "offer_probability": None}
    return exported | {"transcript": asdict(recorded)} | changes


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, RECORDED),
        ({"output": "Done.", "tool_calls": [DELETE]}, replace(RERUN, answer="Done.", steps=DELETED)),
        ({"tool_calls": []}, replace(RERUN, steps=())),
        ({"input": "Close it", "tool_calls": [DELETE]}, replace(RERUN, request="Close it", steps=DELETED)),
        ({"input": [{"role": "user", "content": "Bye"}]}, replace(RERUN, request="Bye", history=(), steps=())),
        ({"context": "New policy"}, replace(RECORDED, retrieved=("New policy",))),
        ({"context": []}, replace(RECORDED, retrieved=())),
        ({"reference": "No refund.", "model": "other"}, replace(RECORDED, reference="No refund.", model="other")),
        (
            {"tool_calls": [{"name": c.name, "arguments": c.arguments, "result": c.result} for c in RECORDED.steps]},
            RECORDED,
        ),
    ],
)
def test_a_column_takes_the_place_of_its_part_of_the_transcript(changes, expected):
    assert read_items([row(**changes)])[0].transcript == expected


def test_a_pair_takes_the_new_calls_too():
    [item] = read_items([row(output_a="A", output_b="B", tool_calls=[DELETE])], pairs=True)
    assert (item.transcript, item.output_b) == (replace(RERUN, answer="A", steps=DELETED), "B")


def test_the_transcript_counts_without_the_columns_that_weight_the_row():
    bare = {key: cell for key, cell in row().items() if key != "offer_probability"}
    assert read_items([bare])[0].transcript == RECORDED


def test_no_calls_means_none_in_a_logged_chat_too():
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "Refund it"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    kept, emptied = read_items([{"input": chat, "output": "Done", "tool_calls": calls} for calls in ("", [])])
    assert (len(kept.transcript.tool_calls), emptied.transcript.tool_calls) == (1, [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (row(input="Another question"), "not the request that the transcript's steps answered"),
        (row(input=" "), "the input is empty"),
        (row(tool_calls=None), "Write \\[\\] for none"),
        (row(replace(RECORDED, steps=(Message("user", "And 8"),)), tool_calls=[DELETE]), "the user wrote again"),
        (row(transcript=asdict(RECORDED) | {"tool_calls": [DELETE]}), "transcript.tool_calls"),
    ],
)
def test_a_row_whose_meaning_is_unclear_is_refused(given, message):
    with pytest.raises(UserError, match=f"row 1: .*{message}"):
        read_items([given])


def test_the_gate_fails_a_row_for_its_new_calls(workspace):
    workspace.provider.respond = lambda call: reply("fail" if "delete_account" in call.user else "pass", 0.95)
    with workspace.dataset_judge() as opened:
        result = run_gate(opened, [row(id="old"), row(id="new", tool_calls=[DELETE])], "cascade", None, None)
    assert result.as_baseline.passed == {"old": True, "new": False}
