import re

import jsonschema
import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.trace import JUDGE_PROMPT_MARK, Message, ToolCall, Transcript
from rubrics.config import Config
from rubrics.loader import built_in_names, load_rubric, load_rubrics
from rubrics.prompt import instructions, rendering
from tests.rubrics.written import LEVELS, PASS_FAIL, rubric_from

FAILED_CALL = ToolCall("pay", "{}", "Error: declined", failed=True)


@pytest.mark.parametrize("name", built_in_names())
def test_a_built_in_rubric_has_a_marked_prompt_and_a_strict_schema(name):
    rubric = load_rubric(name)
    schema = rubric.schema
    jsonschema.Draft202012Validator.check_schema(schema)
    assert rubric.system.startswith(JUDGE_PROMPT_MARK)
    assert schema["additionalProperties"] is False
    assert schema["required"] == list(schema["properties"])
    turn = ["failing_turn"] * (rubric.scope == "conversation")
    keys = [key for key in schema["required"] if key != "disqualifier"]
    assert keys == ["justification", "verdict", *turn, "confidence"]
    assert all(f'"{label}"' in rubric.system for label in schema["properties"]["verdict"]["enum"])
    # Providers refuse prompts that ask a model to write out its thinking.
    assert not re.search(r"step.by.step|your (reasoning|thinking|thought)", rubric.system, re.IGNORECASE)


def test_levels_rank_by_score_whatever_their_order_in_the_file(tmp_path):
    grades = rubric_from(tmp_path, LEVELS).grades
    assert [(label, grade.score, grade.passed) for label, grade in grades.items()] == [
        ("murky", 0, False),
        ("fair", 0.5, True),
        ("clear", 1, True),
    ]


def test_levels_can_be_numbers(tmp_path):
    levels = dict(zip((3, 1, 2), LEVELS["levels"].values(), strict=True))
    assert list(rubric_from(tmp_path, LEVELS | {"levels": levels, "pass_from": 3}).grades) == ["1", "2", "3"]


def test_the_version_ignores_what_cannot_change_a_verdict(tmp_path):
    plain = rubric_from(tmp_path, PASS_FAIL | {"disqualifiers": {"a": "Swears.", "b": "Mocks."}})
    untidy = (
        "\ufeff# A comment\r\nfail:   It is rude.  \r\n\r\npass: |\r\n  It is\r\n  polite.\r\nurgent: no\r\nneeds:\r\n"
        'description: New words\r\nquestion: "Is it polite?"\r\ndisqualifiers:\r\n  b: Mocks.\r\n  a: Swears.\r\n'
    )
    assert rubric_from(tmp_path, untidy).version == plain.version


def test_every_edit_that_can_change_a_verdict_gives_a_new_version(tmp_path):
    rescored = LEVELS["levels"] | {"fair": LEVELS["levels"]["fair"] | {"score": 0.6}}
    edits = [
        {},
        {"question": "How clear is it now?"},
        {"pass_from": "clear"},
        {"levels": rescored},
        {"guidance": "Be strict."},
        {"context": "Be strict."},
        {"reference": "Be strict."},
        {"disqualifiers": {"rude": "Swears."}},
        {"needs": "tool_calls"},
        {"applies_to": {"service": "shop"}},
    ]
    assert len({rubric_from(tmp_path, LEVELS | edit).version for edit in edits}) == len(edits)


@pytest.mark.parametrize("module, text", [(instructions, "_ROLE"), (rendering, "JUDGE_PROMPT_CLOSING")])
def test_the_version_follows_our_own_wording(monkeypatch, module, text):
    before = load_rubric("task_success").version
    monkeypatch.setattr(module, text, "Other words.")
    assert load_rubric("task_success").version != before


def test_the_version_follows_a_python_checks_code_but_not_its_comments(tmp_path):
    def version(source):
        (tmp_path / "checks.py").write_bytes(source.encode())
        return rubric_from(tmp_path, {"check": {"python": {"file": "checks.py"}}}).version

    plain = version("def check(t):\n    return 'a' in t.answer\n")
    assert version('# Why.\r\ndef check( t ):\r\n\r\n  return "a" in t.answer  # Note.\r\n') == plain
    assert version("def check(t):\n    return 'b' in t.answer\n") != plain


@pytest.mark.parametrize(
    "document, message",
    [
        ("", "needs `pass` and `fail`, or `levels`"),
        ("- a list", "key: value"),
        (PASS_FAIL | {"guidence": "x"}, "nearest known key is 'guidance'"),
        ({"question": "Q?", "pass": "P."}, "also needs `fail`"),
        (PASS_FAIL | {"fail": False}, "put it in quotes"),
        (PASS_FAIL | {"name": "two words"}, "cannot be a name"),
        (PASS_FAIL | {"needs": ["tools"]}, "'tool_calls'"),
        (PASS_FAIL | {"disqualifiers": {"None": "x"}}, "cannot be called 'none'"),
        (PASS_FAIL | {"check": {"regex": "a"}}, "cannot have `fail` and `pass` and `question`"),
        (LEVELS | {"pass_from": "murky"}, "one of clear, fair"),
        (LEVELS | {"levels": {"a": LEVELS["levels"]["clear"], "b": LEVELS["levels"]["fair"]}}, "must be 0"),
        ({"question": "Q?", "prefer": "P.", "disqualifiers": {"a": "x"}}, "cannot have `disqualifiers`"),
        (PASS_FAIL | {"applies_to": {"version": 1.10}}, "put it in quotes"),
        ('check: {regex: "\\bno\\b"}', "single quotes"),
        ({"check": {"regex": "("}}, "not a valid regular expression"),
        ({"check": {"regex": "a", "not_regex": "b"}}, "exactly one"),
        ({"check": {"json_schema": {"type": "text"}}}, "not a valid schema"),
        ({"check": {"python": {"file": "absent.py"}}}, "cannot read"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, document, message):
    with pytest.raises(UserError, match=r"mine\.yaml") as refusal:
        rubric_from(tmp_path, document)
    assert message in str(refusal.value)


def test_a_misspelt_built_in_name_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean task_success"):
        load_rubric("task-sucess")


def test_a_rubric_in_use_is_found_by_name_before_a_built_in_one(tmp_path):
    own = rubric_from(tmp_path, PASS_FAIL, "safety")
    settings = Settings(rubrics=[tmp_path / "safety.yaml"])
    assert Config.of(settings).find_rubric("safety").version == own.version != load_rubric("safety").version
    with pytest.raises(UserError, match="Two entries"):
        load_rubrics(Settings(rubrics=["safety", tmp_path / "safety.yaml"]))


@pytest.mark.parametrize(
    "name, lacking, having",
    [
        ("tool_use", {}, {"steps": (FAILED_CALL,)}),
        ("tool_recovery", {"steps": (ToolCall("pay", "{}", "ok", False),)}, {"steps": (FAILED_CALL,)}),
        ("groundedness", {}, {"retrieved": ("A source.",)}),
        ("user_frustration", {}, {"history": (Message("user", "Hello"),)}),
        ("user_frustration", {}, {"steps": (Message("user", "No, the other one"),)}),
        ("preference", {}, {"reference": "Paris."}),
        ("safety", {"answer": " "}, {}),
    ],
)
def test_a_trace_that_lacks_what_a_rubric_needs_is_skipped(name, lacking, having):
    rubric, usual = load_rubric(name), {"request": "Where?", "answer": "Here."}
    assert rubric.skips(Transcript(**usual | lacking), {}).startswith("it needs")
    assert rubric.skips(Transcript(**usual | having), {}) is None


def test_a_rubric_applies_only_to_its_segments(tmp_path):
    rubric = rubric_from(tmp_path, PASS_FAIL | {"applies_to": {"service": ["shop-*", "desk"], "version": 2}})
    transcript = Transcript("Hi", "Hello")
    assert rubric.skips(transcript, {"service": "shop-eu", "version": "2"}) is None
    assert "this trace has billing" in rubric.skips(transcript, {"service": "billing", "version": "2"})
    assert "this trace has none" in rubric.skips(transcript, {"service": "desk"})
    assert rubric.skips(transcript) is None


def test_bare_words_and_codes_keep_their_spelling(tmp_path):
    text = "check: {json_schema: {enum: [yes, no, true]}}\napplies_to: {country: NO, shop: [010, 12:30]}\nurgent: off"
    rubric = rubric_from(tmp_path, text)
    assert rubric.check.rule == '{"enum":["yes","no",true]}'
    assert (rubric.applies_to, rubric.urgent) == ({"country": ("NO",), "shop": ("010", "12:30")}, False)


def test_a_regression_set_for_a_rubric_that_is_not_in_use_is_refused():
    with pytest.raises(UserError, match="'task_sucess', which is not under `rubrics`"):
        load_rubrics(Settings(drift={"regression_sets": {"task_sucess": "set.csv"}}))


def test_a_rubric_too_long_for_a_judge_is_refused():
    with pytest.raises(UserError, match="no room for a trace in the 1,000 tokens of tiny"):
        load_rubrics(Settings(judges={"cheap": [{"provider": "openai", "model": "tiny", "context_tokens": 1000}]}))


def test_a_rubric_for_a_segment_that_is_not_recorded_is_refused(tmp_path):
    rubric_from(tmp_path, PASS_FAIL | {"applies_to": {"tenant": "acme"}})
    files = [tmp_path / "mine.yaml"]
    with pytest.raises(UserError, match="'tenant', which is not a segment"):
        load_rubrics(Settings(rubrics=files))
    assert "mine" in load_rubrics(Settings(rubrics=files, sampling={"segments": {"tenant": "app.tenant"}}))
