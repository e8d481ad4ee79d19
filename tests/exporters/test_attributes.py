from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from exporters.attributes import inline_attributes, span_attributes
from tests.exporters.judged import CHEAP, FAILED, REASONING, escalated, plain


@given(st.text(min_size=1, max_size=5), st.integers(0, 3000))
def test_the_opening_and_the_conclusion_survive_a_cut_at_two_kilobytes(filler, repeats):
    reasoning = f"The refund failed. {filler * repeats} So the task was not done."
    attributes = span_attributes(plain(replace(CHEAP, reasoning=reasoning)))
    explanation = attributes["gen_ai.evaluation.explanation"]
    assert len(explanation.encode()) <= 2048
    assert explanation.startswith("The refund failed.") and explanation.endswith("So the task was not done.")
    assert (explanation == reasoning) == (len(reasoning.encode()) <= 2048)
    assert attributes["evaluations.0.evaluation.explanation"] == reasoning


def test_several_rubrics_share_a_span_without_overwriting_one_another():
    span = {"evaluations.0.evaluation.name": "the application's own"}
    for verdict in [plain(FAILED, rubric="safety"), escalated(), plain(rubric="tone")]:
        added = inline_attributes(verdict, span)
        assert not added.keys() & span.keys()
        span |= added
    assert (span["tracejudge.task_success.label"], span["tracejudge.tone.label"]) == ("fail", "pass")
    assert (span["gen_ai.evaluation.name"], span["gen_ai.evaluation.explanation"]) == ("task_success", REASONING)
    assert [span[f"evaluations.{i}.evaluation.name"] for i in (1, 2)] == ["task_success", "tone"]


def test_a_failed_judge_does_not_mark_the_applications_span_as_failed():
    added = inline_attributes(plain(FAILED))
    assert added["tracejudge.task_success.error"] == "refusal: the judge declined"
    assert all(key.startswith("tracejudge.task_success.") and not key.endswith("score") for key in added)
