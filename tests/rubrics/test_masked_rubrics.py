import asyncio
import json

import pytest

import tracejudge
from judgecore.masking import Masker
from judgecore.settings.judges import Judges
from judgecore.settings.privacy import Privacy
from judgecore.trace import Transcript
from rubrics.loader import built_in_names, load_rubric
from rubrics.rubric import masked_rubric
from tests.rubrics.written import PASS_FAIL, rubric_from
from tests.support import evals
from tests.support.pipeline import Pipeline
from tests.support.replay import shown
from tests.support.service import judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.judging.tiers import judge_transcript

workspace = evals.workspace
MASKER = Masker(Privacy(), b"key")
POLICY = PASS_FAIL | {"context": "Disputes go to disputes@shop.example.", "reference": "Ask disputes@shop.example"}


def assert_one_placeholder_throughout(call):
    placeholder = shown(call)["answer"].removeprefix("Write to ")
    assert placeholder.startswith("[email:")
    assert f"Disputes go to {placeholder}." in call.system
    assert shown(call)["reference"] == f"Ask {placeholder}"


def test_a_live_judge_sees_the_same_placeholder_in_the_rubric_and_the_trace(database, tmp_path):
    rubric = rubric_from(tmp_path, POLICY)
    with SimulatedProvider(lambda call: reply()) as api:
        pipeline = Pipeline(database, judges=judges(api), rubrics=[tmp_path / "mine.yaml"])
        pipeline.decide(agent_traces([0], failed=True, answer="Write to Disputes@shop.example"))
        pipeline.judge([trace_id(0)])
        assert_one_placeholder_throughout(api.calls[0])
    assert [verdict.rubric_version for verdict in pipeline.verdicts()] == [rubric.version]


def test_the_gate_does_the_same(workspace):
    rubric_from(workspace.folder, POLICY)
    workspace.provider.respond = lambda call: reply()
    tracejudge.gate(
        evals.rows_of("Write to disputes@shop.example"), workspace.folder / "mine.yaml", config=workspace.config
    )
    assert_one_placeholder_throughout(workspace.provider.calls[0])


@pytest.mark.parametrize("name", built_in_names())
def test_masking_leaves_the_built_in_rubrics_as_they_are(name):
    assert masked_rubric(load_rubric(name), MASKER) == load_rubric(name)


def outcome(rubric, answer):
    transcript = MASKER.transcript(Transcript("Ask", answer))
    assert transcript.answer != answer
    judgment = asyncio.run(judge_transcript(masked_rubric(rubric, MASKER), transcript, Judges(), ask=None))
    return judgment.label or judgment.error.partition(":")[0]


def field(**rule):
    return {"json_schema": {"type": "object", "properties": {"a": rule}}}


@pytest.mark.parametrize(
    ("check", "answer", "expected"),
    [
        (field(type="integer", minimum=1), {"a": 4111111111111111}, "pass"),
        (field(type="string"), {"a": 4111111111111111}, "fail"),
        (field(type="integer"), {"a": "4111111111111111"}, "fail"),
        (field(pattern=r"^\d{12}1111$"), {"a": "4111111111111111"}, "pass"),
        (field(pattern=r"^[\w.]+@\w+\.\w{2,}$"), {"a": "éann@example.com"}, "pass"),
        (field(enum=["help@shop.example"]), {"a": "help@shop.example"}, "pass"),
        (field(enum=["help@shop.example"]), {"a": "ann@shop.example"}, "fail"),
        (field(pattern=r"@shop\.example$"), {"a": "ann@shop.example"}, "masked"),
        (field(anyOf=[{"type": "null"}, {"minLength": 20}]), {"a": "ann.lee.the.second@shop.example"}, "masked"),
        (field(type="integer"), {"a": "x", "to": "ann@shop.example"}, "fail"),
        ({"regex": r"\bhelp@shop\.example\b"}, "Ask help@shop.example.", "pass"),
        ({"regex": r"\bhelp@shop\.example\b"}, "Ask ann@shop.example.", "fail"),
        ({"regex": r"[\w.]+@[\w.]+"}, "Ask ann@shop.example.", "pass"),
        ({"regex": r"\w+@shop\.example"}, "Ask ann@shop.example.", "masked"),
        ({"regex": r"\d{4} \d{4}"}, "It is 4111 1111 1111 1111.", "masked"),
        ({"regex": "SAVE2027"}, "Your token: SAVE2027", "pass"),
        ({"regex": r"ORD-\d+"}, "Ask ann@shop.example.", "fail"),
        ({"not_regex": r"\[.*\]|\d"}, "Ask ann@shop.example.", "pass"),
        ({"not_regex": r"[\w.]+@[\w.]+"}, "Ask ann@shop.example.", "fail"),
        ({"not_regex": r"\b(?:\d{4} ?){4}"}, "It is 4111 1111 1111 1111.", "fail"),
        ({"not_regex": r"sk-\w{20}"}, "It is sk-" + "a1B2" * 6, "masked"),
        ({"not_regex": r"\[(email|card):"}, "It is 4111 1111 1111 1111.", "fail"),
        ({"not_regex": r"\[email:"}, "Ask ann@shop.example.", "fail"),
        ({"exact_match": "case_sensitive"}, "Ask help@shop.example", "pass"),
        ({"exact_match": "case_sensitive"}, "Ask ann@shop.example", "fail"),
    ],
)
def test_masking_does_not_decide_a_check(tmp_path, check, answer, expected):
    rubric = rubric_from(tmp_path, {"check": check, "reference": "Ask help@shop.example"})
    assert outcome(rubric, answer if isinstance(answer, str) else json.dumps(answer)) == expected


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ('"@" in json.loads(t.answer)["email"]', "pass"),
        ('json.loads(t.answer)["email"] == "ann@shop.example"', "pass"),
        ('json.loads(t.answer)["email"] == "bo@shop.example"', "fail"),
        ('json.loads(t.answer)["email"].endswith("@shop.example")', "masked"),
        ('json.loads(t.answer)["card"] % 10000 == 1111', "pass"),
        ('"[email:" not in t.answer', "fail"),
    ],
)
def test_nor_a_python_check(tmp_path, test, expected):
    (tmp_path / "checks.py").write_text(f"import json\ndef check(t):\n    return {test}")
    rubric = rubric_from(tmp_path, {"check": {"python": {"file": "checks.py"}}})
    assert outcome(rubric, json.dumps({"email": "ann@shop.example", "card": 4111111111111111})) == expected
