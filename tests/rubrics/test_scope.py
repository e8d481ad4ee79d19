"""Rubrics that judge a whole conversation."""

import re
from dataclasses import replace

import pytest

from judgecore.errors import UserError
from judgecore.prompt import BYTES_PER_TOKEN
from judgecore.trace import MISSING, Message, ToolCall, Transcript
from rubrics.loader import load_rubric
from rubrics.prompt.rendering import render
from tests.rubrics.written import PASS_FAIL, rubric_from
from tests.worker.judging.test_tiers import first, says

SUCCESS = load_rubric("conversation_success")
STEPS = (Message("assistant", "Which order?"), Message("user", "A-1"), Message("user", "Quickly, please"))
CONVERSATION = Transcript("Refund me", "Refunded", steps=STEPS, turn_starts=(1,))
LONE_TURN = Transcript("A-1", "Refunded", history=(Message("user", "Refund me"), STEPS[0]))
NOTE = Message(MISSING, "A turn is lost.")


def test_in_traffic_each_rubric_judges_only_its_own_scope():
    task = load_rubric("task_success")
    assert (SUCCESS.skips(CONVERSATION, {}), task.skips(LONE_TURN, {})) == (None, None)
    assert "two turns or more" in SUCCESS.skips(LONE_TURN, {})
    assert "each trace" in task.skips(CONVERSATION, {})


def test_an_item_of_a_data_set_is_a_conversation_if_it_has_earlier_turns():
    assert SUCCESS.skips(LONE_TURN) is None
    assert SUCCESS.skips(replace(LONE_TURN, history=()))


def test_a_note_about_missing_turns_is_not_the_history_that_a_rubric_needs():
    assert "earlier turns" in load_rubric("user_frustration").skips(replace(LONE_TURN, history=(NOTE,)), {})


@pytest.mark.parametrize("document", [PASS_FAIL, {"check": {"regex": "Refunded"}}])
def test_the_scope_is_part_of_the_version(tmp_path, document):
    default, trace, conversation = (
        rubric_from(tmp_path, document | scope) for scope in ({}, {"scope": "trace"}, {"scope": "conversation"})
    )
    assert default.version == trace.version != conversation.version
    assert conversation.record()["scope"] == "conversation"


@pytest.mark.parametrize(
    "document, message",
    [
        (PASS_FAIL | {"scope": "session"}, "'trace' or 'conversation'"),
        ({"question": "Which?", "prefer": "The kinder.", "scope": "conversation"}, "compares two answers"),
    ],
)
def test_a_scope_that_cannot_work_is_refused(tmp_path, document, message):
    with pytest.raises(UserError, match=message):
        rubric_from(tmp_path, document)


def numbered(text):
    return re.findall(r'<trace:(\w+) turn="(\d+)">\n(.*)', text)


def test_only_the_message_that_opens_a_turn_is_numbered():
    assert numbered(render(CONVERSATION, 1000).text) == [("request", "1", "Refund me"), ("user", "2", "A-1")]
    assert numbered(render(LONE_TURN, 1000).text) == []


def test_a_shortened_conversation_keeps_its_turn_numbers_and_notes():
    steps = (ToolCall("lookup", "{}", "long " * 500, False), Message("user", "Go on")) * 20
    long = Transcript("Start", "Done", history=(NOTE,), steps=(*steps, NOTE), turn_starts=tuple(range(1, 40, 2)))
    shown = render(long, 2000)
    assert shown.cut and len(shown.text) <= 2000 * BYTES_PER_TOKEN
    assert [int(number) for _, number, _ in numbered(shown.text)] == list(range(1, 22))
    assert shown.text.count(f"<trace:missing>\n{NOTE.text}") == 2


@pytest.mark.parametrize(
    "verdict, given, kept",
    [
        ("fail", 2, 2),
        ("fail", 0, None),
        ("fail", 3, None),
        ("fail", True, None),
        ("fail", None, None),
        ("pass", 1, None),
    ],
)
def test_a_failing_turn_is_kept_only_if_it_is_a_turn_of_a_failed_conversation(verdict, given, kept):
    judgment = first(SUCCESS, CONVERSATION, lambda *_: says(verdict, failing_turn=given))
    assert (judgment.label, judgment.failing_turn, judgment.flags) == (verdict, kept, ())


def test_a_verdict_on_an_incomplete_conversation_is_flagged():
    for incomplete in (replace(CONVERSATION, history=(NOTE,)), replace(CONVERSATION, steps=(*STEPS, NOTE))):
        assert first(SUCCESS, incomplete, lambda *_: says("pass")).flags == ("turns_missing",)


def test_an_empty_last_reply_does_not_fail_a_conversation_unread():
    judgment = first(SUCCESS, replace(CONVERSATION, answer=""), lambda *_: says("pass"))
    assert (judgment.tier, judgment.passed) == ("cheap", True)
