from xml.etree import ElementTree

import pytest

import tracejudge
from tests.support import evals
from tests.support.evals import rows_of
from tracejudge import UserError

workspace = evals.workspace


def gate(workspace, rows, rubric="task_success", **options):
    return tracejudge.gate(rows, rubric, config=workspace.config, **options)


@pytest.fixture
def baseline(workspace):
    """Thirty items, of which the last ten fail."""
    gate(workspace, rows_of(*["right"] * 20, *["wrong"] * 10), save_baseline=workspace.folder / "baseline.json")
    return workspace.folder / "baseline.json"


def test_the_bar_is_inclusive_and_the_result_is_false_below_it(workspace):
    rows = rows_of(*["right"] * 9, "wrong")
    result = gate(workspace, rows)
    assert result
    assert (result.pass_rate, result.low, result.high) == pytest.approx((0.9, 0.5958, 0.9821), abs=1e-4)
    assert not gate(workspace, rows, min_pass_rate=0.91)


@pytest.mark.parametrize("bar", [90, -0.1, float("nan")])
def test_a_bar_that_is_no_share_is_refused(workspace, bar):
    with pytest.raises(UserError, match="from 0 to 1"):
        gate(workspace, rows_of("right"), min_pass_rate=bar)


def test_an_unscored_item_counts_as_a_failure(workspace):
    result = gate(workspace, rows_of("right", "garble"))
    assert (result.pass_rate, result.unscored, result.passed) == (0.5, 1, False)
    assert not gate(workspace, rows_of("garble"), min_pass_rate=0)


def test_an_item_without_what_the_rubric_needs_is_skipped_but_an_empty_answer_fails(workspace):
    rows = rows_of("right", "", "right", context="The source.")
    del rows[2]["context"]
    result = gate(workspace, rows, "groundedness")
    assert list(result.skipped) == ["q2"]
    assert result.judgments["q1"].passed is False
    with pytest.raises(UserError, match="applies to none"):
        gate(workspace, rows[2:], "groundedness")


@pytest.mark.parametrize(("broken", "mended", "passed"), [(4, 0, True), (5, 0, False), (7, 5, True), (12, 3, False)])
def test_only_a_significant_drop_fails(workspace, baseline, broken, mended, passed):
    answers = ["wrong"] * broken + ["right"] * (20 - broken + mended) + ["wrong"] * (10 - mended)
    result = gate(workspace, rows_of(*answers), baseline=baseline)
    assert (len(result.change.worse), len(result.change.better), result.passed) == (broken, mended, passed)


def test_items_that_went_unscored_or_missing_count_towards_a_drop(workspace, baseline):
    result = gate(workspace, rows_of(*["garble"] * 5, *["right"] * 15)[3:], baseline=baseline)
    assert "5 items no longer pass (3 of them are missing or skipped)" in repr(result)


def test_an_item_that_was_unscored_in_the_baseline_cannot_offset_a_drop(workspace):
    file = workspace.folder / "baseline.json"
    gate(workspace, rows_of(*["right"] * 5, *["garble"] * 5), save_baseline=file)
    assert not gate(workspace, rows_of(*["wrong"] * 5, *["right"] * 5), baseline=file)


def test_a_drop_never_becomes_the_baseline(workspace, baseline):
    before = baseline.read_text()
    assert not gate(workspace, rows_of(*["wrong"] * 30), baseline=baseline, save_baseline=baseline)
    assert baseline.read_text() == before


def test_a_baseline_from_another_evaluator_version_is_refused_before_any_call(workspace, baseline):
    workspace.provider.calls.clear()
    with pytest.raises(UserError, match="another rubric"):
        gate(workspace, rows_of("new"), "safety", baseline=baseline)
    with pytest.raises(UserError, match="no id in common"):
        gate(workspace, rows_of("new", id="other"), baseline=baseline)
    with pytest.raises(UserError, match="is not a baseline"):
        gate(workspace, rows_of("new"), baseline=workspace.config)
    workspace.configure(strong="another")
    with pytest.raises(UserError, match="other models"):
        gate(workspace, rows_of("new"), baseline=baseline)
    assert not workspace.provider.calls


def test_the_held_out_judge_sits_alone_and_must_be_of_another_family(workspace):
    with pytest.raises(UserError, match=r"judges\.held_out"):
        gate(workspace, rows_of("right"), judge="held-out")
    workspace.configure(cheap="gpt-6-luna", held_out=workspace.provider.judge("openai", "gpt-6.2-sol"))
    with pytest.raises(UserError, match="same family"):
        gate(workspace, rows_of("right"), judge="held-out")
    workspace.configure(cheap="gpt-6-luna", held_out=workspace.provider.judge("openai", "gemini-4"))
    assert gate(workspace, rows_of("right"), judge="held-out")
    assert [call.model for call in workspace.provider.calls] == ["gemini-4"]


def test_a_code_rubric_needs_no_judge(workspace):
    workspace.config.write_text("")
    (workspace.folder / "exact.yaml").write_text("check: {exact_match: ignore_case}")
    assert (
        gate(workspace, rows_of("OSLO", "Bergen", reference="Oslo"), workspace.folder / "exact.yaml").pass_rate == 0.5
    )


def test_junit_has_the_gate_and_each_item_and_keeps_their_text_as_text(workspace):
    rows = rows_of("right", "wrong </failure> & \x1b \uffff", "garble")
    gate(workspace, rows, junit=workspace.folder / "reports/gate.xml")
    suite = ElementTree.parse(workspace.folder / "reports/gate.xml").find("testsuite")
    assert {case.get("name"): [outcome.tag for outcome in case] for case in suite} == {
        "(gate)": ["failure"],
        "q0": [],
        "q1": ["failure"],
        "q2": ["error"],
    }
    assert "</failure> &" in suite.find("*[@name='q1']/failure").text
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "2", "1", "0"]


def test_a_check_for_text_that_is_masked_does_not_pass_a_leak(workspace):
    rubric = workspace.folder / "no_addresses.yaml"
    rubric.write_text(r"check: {not_regex: '[\w.]+@[\w.]+'}")
    assert not tracejudge.gate(rows_of("Write to ann@example.com"), rubric, config=workspace.config).passed
    assert tracejudge.gate(rows_of("Write to Ann"), rubric, config=workspace.config).passed
