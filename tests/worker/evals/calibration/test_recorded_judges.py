"""Replays real judges' recorded answers. These are older models given other prompts: they test the machinery only."""

import pytest

from tests.support import evals
from tests.support.replay import recorded, replay_answers, replay_pairs
from tests.support.small_model import SmallModel

workspace = evals.workspace
NATURAL = ["pairwise_llmbar_natural"]
ADVERSARIAL = ["pairwise_llmbar_neighbor", "pairwise_llmbar_gptinst"]


def figures(result):
    cascade = result.lines["cascade"]
    return [*(line.kappa.value for line in result.lines.values()), cascade.escalated / (cascade.n + cascade.unscored)]


def calibrate_pairs(workspace, shared_data, files, cheap):
    rows = recorded(shared_data, *files)
    workspace.provider.respond = replay_pairs(rows)
    workspace.configure(f"{cheap}/Vanilla", "gpt-4/Vanilla")
    return workspace.calibrate(rows, "preference")


def test_on_nq301_the_cascade_keeps_the_strong_judges_kappa_for_a_fraction_of_its_cost(workspace, shared_data):
    workspace.provider.respond = replay_answers(recorded(shared_data, "pointwise_nq301"))
    workspace.configure("bem", "gpt-4", escalate={"confidence_below": 0.9})
    result = workspace.calibrate(shared_data / "labels/pointwise_nq301.jsonl")

    assert figures(result) == pytest.approx([0.637, 0.711, 0.692, 0.209], abs=0.005)
    assert [pair.kappa for pair in result.among_people] == pytest.approx([0.734], abs=0.005)
    advice = result.advice
    assert advice.threshold == 0.7
    for outcome in advice.table[0.9], advice.table[advice.threshold], advice.held_out:
        assert outcome.kappa >= 0.95 * result.lines["strong"].kappa.value
        assert outcome.cost <= 0.3
    assert result.warnings == ["The strong judge gave no verdict on 2 of 992 items."]


def test_natural_llmbar_gives_the_reference_results(workspace, shared_data):
    result = calibrate_pairs(workspace, shared_data, NATURAL, "gpt-3.5-turbo-0613")
    assert figures(result) == pytest.approx([0.620, 0.908, 0.867, 0.29], abs=0.005)
    cheap, strong = result.lines["cheap"], result.lines["strong"]
    assert [cheap.agreement, cheap.position.consistent] == pytest.approx([0.815, 0.71], abs=0.005)
    assert [strong.agreement, strong.position.consistent] == pytest.approx([0.955, 0.95], abs=0.005)
    assert not any("wrong" in warning or "unfit" in warning for warning in result.warnings)


def test_on_adversarial_llmbar_it_says_that_the_cascade_is_worse_than_chance(workspace, shared_data):
    result = calibrate_pairs(workspace, shared_data, ADVERSARIAL, "gpt-3.5-turbo-0613")
    assert figures(result) == pytest.approx([-0.548, 0.636, -0.288, 0.323], abs=0.005)
    said = "\n".join(result.warnings)
    assert "The cascade is unfit: at kappa -0.29 it is worse than chance" in said
    assert "The cheap judge is confidently wrong" in said
    assert result.advice.threshold is None


def test_adversarial_llmbar_with_palm2_gives_the_reference_results(workspace, shared_data):
    result = calibrate_pairs(workspace, shared_data, ADVERSARIAL, "palm2")
    assert figures(result) == pytest.approx([0.346, 0.636, 0.548, 0.327], abs=0.005)


@pytest.mark.backends
@pytest.mark.timeout(1200)
def test_the_small_real_model_is_reported_as_unfit(workspace, shared_data):
    rows = recorded(shared_data, "pointwise_nq301")[::25]
    with SmallModel(workspace.folder) as model:
        workspace.configure(sections={"judges": {"cheap": model.judge(), "concurrency": 1}})
        result = workspace.calibrate(rows)
    print(result.lines["cheap"].kappa, result.lines["cheap"].confusion, *result.warnings, sep="\n")
    assert result.lines["cheap"].n > 0
    assert result.lines["cheap"].reading == "rework"
    assert any("cheap judge is unfit" in warning for warning in result.warnings)
    assert result.shortfall(0.6)
