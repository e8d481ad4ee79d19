import pytest

import tracejudge
from tests.support import evals
from tests.support.replay import reply, shown

workspace = evals.workspace


def prefers_good(call):
    first, second = shown(call)["first_answer"], shown(call)["second_answer"]
    if "garble" in first + second:
        return reply(None)
    return reply("first" if "good" in first else "second" if "good" in second else "tie")


def compare(workspace, pairs, **options):
    rows = [{"input": f"Question {number}?", "output_a": a, "output_b": b} for number, (a, b) in enumerate(pairs)]
    return tracejudge.compare(rows, config=workspace.config, **options)


def test_a_judge_that_always_picks_the_first_answer_yields_only_ties(workspace):
    workspace.provider.respond = lambda call: reply("first")
    result = compare(workspace, [("good", "poor"), ("poor", "good")] * 5)
    assert {(pair.winner, pair.consistent, pair.escalation) for pair in result.pairs} == {
        ("tie", False, "orders_disagree")
    }
    assert result.win_rate.value == 0.5


def test_the_strong_tier_settles_orders_that_disagree(workspace):
    workspace.provider.respond = lambda call: reply("first") if call.model == "cheap" else prefers_good(call)
    [pair] = compare(workspace, [("poor", "good")]).pairs
    assert (pair.winner, pair.consistent, pair.judgment.tier) == ("b", True, "strong")


def test_the_win_rate_is_bs_with_ties_as_half(workspace):
    workspace.provider.respond = prefers_good
    result = compare(workspace, [("poor", "good")] * 22 + [("good", "poor")] * 4 + [("fair", "okay")] * 4)
    assert result.win_rate.value == pytest.approx(0.8)
    assert 0.6 < result.win_rate.low < 0.7 < 0.85 < result.win_rate.high < 0.95
    assert "b is better" in repr(result)


def test_wins_by_a_much_longer_answer_are_discounted(workspace):
    workspace.provider.respond = prefers_good
    result = compare(workspace, [("poor", "good"), ("poor", "good, and at great length")])
    assert (result.win_rate.value, result.discounted_win_rate.value) == (1, 0.75)


def test_an_unscored_pair_has_no_winner_and_cannot_help_b_over_the_bar(workspace):
    workspace.provider.respond = prefers_good
    result = compare(workspace, [("poor", "good"), ("poor", "garble")], min_win_rate=0.6)
    assert [(pair.winner, pair.consistent) for pair in result.pairs] == [("b", True), (None, None)]
    assert result.win_rate.value == 1
    assert not result


def test_a_rubric_for_one_answer_is_refused(workspace):
    with pytest.raises(tracejudge.UserError, match="pairwise"):
        compare(workspace, [("one", "other")], rubric="task_success")
