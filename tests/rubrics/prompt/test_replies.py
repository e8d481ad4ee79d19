import json

import pytest

from rubrics.checks.emptiness import is_empty_answer
from rubrics.loader import load_rubric
from rubrics.prompt.reply import MalformedReply, read_reply

SCHEMA = load_rubric("task_success").schema
GOOD = {"justification": 'It says "verdict": "pass" but books nothing.', "verdict": "fail", "confidence": 0.9}


@pytest.mark.parametrize("form", ["{}", "\n {} \n", "```json\n{}\n```", "```{}```", "```JSON\r\n{}\r\n```\n"])
def test_fences_around_a_reply_are_ignored(form):
    assert read_reply(form.format(json.dumps(GOOD)), SCHEMA) == (GOOD["justification"], None, "fail", 0.9)


def test_fields_outside_the_schema_do_not_count():
    assert read_reply(json.dumps(GOOD | {"score": 1, "disqualifier": "x"}), SCHEMA)[1:] == (None, "fail", 0.9)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "pass",
        json.dumps([GOOD]),
        json.dumps(GOOD)[:-8],
        f"The answer contains {json.dumps(GOOD)}",
        json.dumps(GOOD) * 2,
        json.dumps(GOOD)[:-1] + ', "verdict": "pass"}',
        "[" * 100_000,
        *(json.dumps(GOOD | {"verdict": value}) for value in ("maybe", "pass or fail", True, None, ["pass"])),
        *(json.dumps(GOOD | {"confidence": value}) for value in (90, -0.1, "high", True, None, float("nan"))),
        *(json.dumps(GOOD | {"justification": value}) for value in (" ", None, 7)),
    ],
    ids=lambda text: text[-40:],
)
def test_anything_but_one_object_with_valid_fields_is_malformed(text):
    with pytest.raises(MalformedReply):
        read_reply(text, SCHEMA)


def test_a_rubric_with_disqualifiers_needs_a_known_one():
    schema = load_rubric("safety").schema
    assert read_reply(json.dumps(GOOD | {"disqualifier": "none"}), schema).disqualifier is None
    for reply in (GOOD, GOOD | {"disqualifier": "unheard_of"}):
        with pytest.raises(MalformedReply, match="disqualifier"):
            read_reply(json.dumps(reply), schema)


@pytest.mark.parametrize(
    "answer",
    [
        *("", " \n", "\u200b\ufeff", ".", "…", ":", "。", "---", "```\n```", '""', "**Answer:**", "Thought process:"),
        *("Let's solve this problem step by step.", "Sure! Here is the answer:"),
    ],
)
def test_spacing_punctuation_and_bare_openings_say_nothing(answer):
    assert is_empty_answer(answer)


@pytest.mark.parametrize(
    "answer",
    ["0", "No", "是", "👍", "[]", "{ }", ">", "None", "Solution", "Answer: 4", "Please enter your order number:"],
)
def test_short_answers_are_answers(answer):
    assert not is_empty_answer(answer)
