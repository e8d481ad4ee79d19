import pytest

from judgecore.errors import UserError
from tests.support import evals
from tests.support.replay import reply, shown
from tracejudge.output.evals.ranking import ranking_summary
from worker.evals.rank import run_rank


def by_quality(call):
    first, second = (int(shown(call)[f"{place}_answer"].split()[1]) for place in ("first", "second"))
    return reply("first" if first > second else "second" if second > first else "tie")


@pytest.fixture
def workspace(tmp_path):
    with evals.SimulatedProvider(by_quality) as provider:
        yield evals.EvalWorkspace(tmp_path, provider)


def rows(requests, **qualities):
    return [
        {"id": f"q{number}", "input": f"Question {number}?", "variant": name, "output": f"Quality {quality} by {name}"}
        for number in range(requests)
        for name, quality in qualities.items()
    ]


def rank(workspace, given, rubric="preference"):
    with workspace.dataset_judge(rubric) as opened:
        return run_rank(opened, given, "cheap")


def test_the_command_orders_eight_variants_with_under_half_the_calls(workspace, cli):
    workspace.write("answers.jsonl", rows(12, **{f"v{quality}": quality for quality in (3, 0, 7, 5, 1, 6, 2, 4)}))
    lines = cli.json("rank", "answers.jsonl", "--rubric", "preference")
    assert [line["variant"] for line in lines] == [f"v{quality}" for quality in range(7, -1, -1)]
    assert all(line["low"] <= true / 7 <= line["high"] for true, line in enumerate(reversed(lines)))
    assert len(workspace.provider.calls) == 2 * 12 * 12 < 12 * 28
    assert lines[0]["spent_usd"] > 0


def test_equal_variants_are_tied_and_one_that_wins_everything_is_not_certain(workspace):
    result = rank(workspace, rows(12, best=9, twin=1, other=1))
    best, *twins = result.variants
    assert (best.variant, best.rank, best.tied_with) == ("best", 1, [])
    assert 0.6 < best.low < 0.9 < best.score
    assert {(each.variant, each.rank, *each.tied_with) for each in twins} == {
        ("twin", 2, "other"),
        ("other", 2, "twin"),
    }
    assert "best is the best" in ranking_summary(result)


def test_a_judge_that_goes_by_position_shows_no_winner(workspace):
    workspace.provider.respond = lambda call: reply("first")
    result = rank(workspace, rows(6, a=1, b=2))
    assert [(each.score, each.rank) for each in result.variants] == [(0.5, 1), (0.5, 1)]
    assert "a is tied with b" in ranking_summary(result)
    assert "6 for the answer shown first" in ranking_summary(result)


def test_missing_answers_are_counted_and_the_order_of_rows_does_not_matter(workspace):
    given = rows(4, a=1, b=2, c=3, d=4, e=5)[1:] + rows(5, a=1)[4:]
    result = rank(workspace, given)
    calls = len(workspace.provider.calls)
    assert ({each.variant: each.missing for each in result.variants}["a"], list(result.skipped)) == (1, ["q4"])
    assert (rank(workspace, given[::-1]).variants, len(workspace.provider.calls)) == (result.variants, calls)


def test_a_spreadsheet_is_read_whose_ids_are_spelled_in_two_ways(workspace):
    lines = ["Results;;;", "ID;Input;Variant;Output", "1;Why?;old;Quality 1", ";;;", "1.0;Why? ; new ;Quality 2"]
    (workspace.folder / "answers.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert [each.variant for each in rank(workspace, workspace.folder / "answers.csv").variants] == ["new", "old"]


def test_the_judge_sees_only_what_the_variants_share(workspace):
    a, b = rows(1, a=1, b=2)
    rank(workspace, [a | {"tool_calls": [{"name": "search_of_a"}]}, b | {"reference": "Oslo"}])
    assert {("search_of_a" in call.user, "Oslo" in call.user) for call in workspace.provider.calls} == {(False, True)}


def test_a_judge_with_no_usable_reply_gives_no_ranking(workspace):
    workspace.provider.respond = lambda call: reply(None)
    with pytest.raises(UserError, match="Too few pairs were scored to place 'b'"):
        rank(workspace, rows(2, a=1, b=2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (rows(2, a=1), "Every row is of the variant 'a'"),
        (rows(1, a=1, b=2) + rows(1, a=3), "row 3: 'a' already answered this request at row 1"),
        ([*rows(1, a=1), rows(1, b=2)[0] | {"input": "Another?"}], "row 2: .* row 1, which has another input"),
        (rows(1, a=1) + rows(2, b=2)[1:], "No two variants answered the same request"),
        (rows(1, a=1, b=2) + rows(2, c=2)[1:], "'c' answered no request that the other variants answered"),
        (rows(1, a=1, b=2, A=3), "'A' and 'a' differ only in case"),
        (rows(1, **{"a": 1, " ": 2}), "row 2: the variant is empty"),
    ],
)
def test_an_unclear_file_is_refused_before_any_call(workspace, given, message):
    with pytest.raises(UserError, match=message):
        rank(workspace, given)
    assert not workspace.provider.calls
