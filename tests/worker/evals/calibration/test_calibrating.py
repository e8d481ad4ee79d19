from statistics import correlation

import orjson
import pytest
from sklearn.metrics import cohen_kappa_score

from judgecore.errors import UserError
from judgecore.settings.judges import Escalate
from judgecore.store.calibration import labels
from judgecore.trace import JudgedSpan, Sample, ToolCall, Trace, Transcript
from tests.support import evals
from tests.support.replay import reply, shown
from tracejudge.output.evals.calibration import print_calibration
from tracejudge.queries.gold_set import gold_records
from worker.evals.calibration.measure import reading_of

workspace = evals.workspace
LEVELS = """
question: How good is it?
pass_from: 3
levels:
  1: {score: 0, anchor: Useless., example: No idea.}
  2: {score: 0.4, anchor: Partial., example: Try again.}
  3: {score: 1, anchor: Complete., example: Press Reset.}
"""


def gold(*labelled):
    return [
        {"id": f"q{number}", "input": f"Question {number}?", "output": answer, "human": human, "note": f"Note {number}"}
        for number, (answer, human) in enumerate(labelled)
    ]


def test_each_tier_and_the_cascade_get_their_own_measurements(workspace):
    rows = gold(*[("right", "pass")] * 4, *[("wrong", "fail")] * 3, *[("maybe wrong", "fail")] * 2, ("sly", "fail"))
    cheap, strong, cascade = workspace.calibrate(rows).lines.values()
    assert cheap.confusion == {"fail": {"fail": 3, "pass": 3}, "pass": {"fail": 0, "pass": 4}}
    assert (cheap.agreement, cheap.false_pass.value, cheap.kappa.value) == pytest.approx((0.7, 0.5, 4 / 9))
    assert (strong.kappa.value, cascade.kappa.value, cascade.escalated) == pytest.approx((0.8, 0.8, 2))
    assert cascade.disagreements == [("q9", "fail", "pass", 0.95, "It says sly.", "Note 9")]


@pytest.mark.parametrize(
    ("kappa", "reading"),
    [(0.39, "rework"), (0.4, "rough signal"), (0.6, "fit for gates"), (0.8, "fit for gates"), (0.81, "near-human")],
)
def test_the_reading_follows_kappa(kappa, reading):
    assert reading_of(kappa) == reading


def test_labels_may_be_spelled_as_people_do_and_blank_ones_are_left_out(workspace):
    passes, fails = ["PASS", " Yes ", 1, "1.0", True, "TRUE"], ["Fail", "no", 0, "0,0", False, "N"]
    result = workspace.calibrate(
        gold(*[("right", each) for each in passes], *[("wrong", each) for each in fails], ("x", ""))
    )
    assert (result.lines["cascade"].n, result.lines["cascade"].kappa.value) == (12, 1)
    assert "Left out for want of a label: 1." in result.warnings


def test_an_unknown_label_is_refused_before_any_call(workspace):
    with pytest.raises(UserError, match=r"row 2: '4' is not a label of this rubric\. Use one of fail, pass"):
        workspace.calibrate(gold(("right", 1), ("right", 4)))
    with pytest.raises(UserError, match="column named `human`"):
        workspace.calibrate([{"input": "q", "output": "a", "label": "pass"}])
    assert not workspace.provider.calls


def test_few_or_lopsided_labels_are_warned_of(workspace):
    said = "\n".join(workspace.calibrate(gold(*[("right", "pass")] * 9, ("wrong", "fail"))).warnings)
    assert "Only 10 labels" in said
    assert "lopsided: 90% are pass" in said


def test_labels_that_are_all_alike_give_no_kappa_and_pass_no_bar(workspace):
    result = workspace.calibrate(gold(("right", "pass"), ("fine", "pass")))
    assert (result.lines["cascade"].kappa, result.lines["cascade"].reading) == (None, None)
    assert "no kappa" in result.shortfall(0)


def test_unscored_items_cannot_lift_a_judge_over_the_bar(workspace):
    result = workspace.calibrate(
        gold(*[("right", "pass"), ("wrong", "fail"), ("garble", "pass"), ("garble", "fail")] * 3)
    )
    cascade = result.lines["cascade"]
    assert (cascade.kappa.value, cascade.unscored, cascade.reading) == (1, 6, "rework")
    assert "0.000 with its 6 unscored items counted as wrong" in result.shortfall(0.6)


def test_a_judge_that_gives_no_verdict_at_all_is_unfit(workspace):
    result = workspace.calibrate(gold(*[("garble", "pass"), ("garble", "fail")] * 20))
    assert [(line.n, line.kappa, line.reading) for line in result.lines.values()] == [(0, None, "rework")] * 3
    assert orjson.dumps(list(result.records()))


def test_levels_get_weighted_kappa_and_pearson(workspace):
    (workspace.folder / "quality.yaml").write_text(LEVELS)
    workspace.provider.respond = lambda call: reply(shown(call)["answer"][-1])
    people, judge = [1, 1, 2, 2, 3, 3, 3, 1], [1, 2, 2, 3, 3, 3, 2, 1]
    rows = gold(*((f"level {level}", float(human)) for level, human in zip(judge, people, strict=True)))
    line = workspace.calibrate(rows, workspace.folder / "quality.yaml").lines["cheap"]
    assert line.kappa.value == pytest.approx(cohen_kappa_score(people, judge, weights="quadratic"))
    assert line.unweighted_kappa == pytest.approx(cohen_kappa_score(people, judge))
    scores = [[[0, 0.4, 1][level - 1] for level in levels] for levels in (people, judge)]
    assert (line.pearson, line.false_pass.value) == pytest.approx((correlation(*scores), 0.2))


def test_a_judge_that_passes_whatever_is_long_is_warned_of(workspace):
    workspace.configure(strong=None)
    workspace.provider.respond = lambda call: reply("pass" if len(shown(call)["answer"]) > 10 else "fail")
    rows = gold(*[(answer, human) for answer in ("short", "a much longer answer") for human in ("pass", "fail")] * 8)
    assert any("favours long answers, by 100 points" in warning for warning in workspace.calibrate(rows).warnings)


def test_a_judge_that_always_picks_the_first_answer_is_unfit_and_biased(workspace):
    workspace.provider.respond = lambda call: reply("first")
    rows = [{"input": f"Question {n}?", "output_a": "one", "output_b": "two", "human": "AB"[n % 2]} for n in range(10)]
    result = workspace.calibrate(rows, "preference")
    line = result.lines["cascade"]
    assert (line.kappa.value, line.reading, line.position.consistent) == (0, "rework", 0)
    assert line.confusion["a"] == line.confusion["b"] == {"a": 0, "tie": 5, "b": 0}
    assert any("shown first wins 100%" in warning for warning in result.warnings)


def test_a_second_run_is_free_and_gives_the_same_cost_table(workspace):
    rows = gold(*[("right", "pass"), ("wrong", "fail"), ("maybe wrong", "fail")] * 10)
    first, second = workspace.calibrate(rows), workspace.calibrate(rows)
    assert first.advice.table[0.7].cost == pytest.approx(0.05 + 1 / 3)
    assert second.advice == first.advice
    assert (first.spent_usd, second.spent_usd) == pytest.approx((30 * 21 * 60e-6, 0))


def test_the_consoles_labels_are_weighted_back_to_the_traffic_and_so_is_their_export(workspace, capsys, monkeypatch):
    monkeypatch.setattr("worker.evals.calibration.gold.FEWEST_RANDOM_LABELS", 3)
    with pytest.raises(UserError, match="No trace has been labelled"):
        workspace.calibrate(None)
    # The judge is wrong about the trace that stands for 50 others, and about one picked by hand, which is left out.
    labelled = [("right", "pass", 1, 1), ("wrong", "fail", 1, 1), ("sly", "fail", 0.1, 0.2), ("sly", "fail", 1, None)]
    with workspace.dataset_judge() as opened, opened.database.write() as connection:
        for number, (answer, human, sampled, offered) in enumerate(labelled):
            transcript = Transcript(
                "Where?", answer, system="Be brief.", steps=(ToolCall("find", "{}", "Oslo", False),)
            )
            sample = Sample(Trace(f"{number:032x}", 1, JudgedSpan("01", 0, 1), transcript), 0, "successes", sampled)
            label = labels.Label(f"{number:032x}", "task_success", "v", human, 0, human == "pass", "", 0, offered)
            labels.save(connection, label, sample)
        exported = orjson.loads(orjson.dumps(list(gold_records(connection, "task_success"))))

    result = workspace.calibrate(None)
    assert result.lines["cascade"].agreement == pytest.approx(2 / 52)
    assert result.lines["cascade"].confusion["fail"] == {"fail": 1, "pass": 1}
    assert result.lines["cascade"].weighted_confusion["fail"] == pytest.approx({"fail": 1 / 52, "pass": 50 / 52})
    assert "Left out, since they were picked by hand and not drawn by the queue: 1." in result.warnings
    print_calibration(result, Escalate(), 0)
    printed = capsys.readouterr().out
    assert "1 (96.15%)" in printed and "come from the shares, not from the counts" in printed
    assert workspace.calibrate(workspace.write("gold.jsonl", exported)).lines == result.lines
    assert {(shown(call)["system"], shown(call)["tool_result"]) for call in workspace.provider.calls} == {
        ("Be brief.", "Oslo")
    }


def test_annotators_keep_their_numbers_where_a_row_leaves_one_out(workspace):
    labels = ["pass", "fail", "pass", "fail"]
    gold = [
        row | {"human": label, "human_2": label, "human_10": label}
        for row, label in zip(evals.rows_of(*labels), labels, strict=True)
    ]
    gold[0]["human_1"] = "fail"
    assert workspace.calibrate(gold).among_people == [(2, 10, 4, 1.0)]
