"""`calibrate`, `gate`, `compare` and `distill` as a user runs them."""

import json

import pytest
from typer.testing import CliRunner

from tests.support import evals
from tests.support.evals import rows_of
from tests.support.replay import reply
from tracejudge.cli import app

workspace = evals.workspace


@pytest.fixture
def run(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)

    def run(command, status=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return [json.loads(line) for line in result.stdout.splitlines()] if "--json" in command else result.output

    return run


@pytest.fixture
def gold(workspace):
    rows = [("right", "Yes"), ("wrong", "No"), ("maybe wrong", "No")] * 12 + [("sly", "No")]
    lines = [f"Question {number}?;{answer};{label};[red]Seen" for number, (answer, label) in enumerate(rows)]
    (workspace.folder / "gold.csv").write_text("\n".join(["Input;Output;Human;Note", *lines]), encoding="utf-8-sig")


def test_calibrate_prints_a_line_per_tier_and_one_for_the_cascade(cli, gold):
    lines = cli.json("calibrate", "gold.csv", "--rubric", "task_success", "--min-kappa", 0.9)
    assert [(line["judge"], line["n"], round(line["agreement"] * 37)) for line in lines] == [
        ("cheap", 37, 24),
        ("strong", 37, 36),
        ("cascade", 37, 36),
    ]
    assert all(line["low"] < line["kappa"] <= line["high"] for line in lines)
    assert lines[2]["recommended_threshold"] == 0.7


def test_calibrate_explains_itself_and_fails_below_the_bar(run, gold):
    said = " ".join(run("calibrate gold.csv --rubric task_success --min-kappa 0.99", status=1).split())
    assert "37 fail pass 0.95 It says sly. [red]Seen" in said
    assert "Recommended: judges.escalate.confidence_below: 0.7" in said
    assert "reading rework near-human near-human" in said
    assert "The cascade's kappa is 0.940, below 0.99." in said


def test_gate_exits_with_its_result(run, workspace):
    workspace.write("set.jsonl", rows_of("right", "right", "right", "wrong"))
    [line] = run("gate set.jsonl --rubric task_success --min-pass-rate 0.7 --save-baseline base.json --json")
    assert (line["rubric"], line["pass_rate"], line["passed"]) == ("task_success", 0.75, True)
    assert line["low"] < 0.75 < line["high"]
    assert "gate passed" in run("gate set.jsonl --rubric task_success --baseline base.json --judge cascade")
    said = run("gate set.jsonl --rubric task_success --junit gate.xml", status=1)
    assert "It says wrong." in said
    assert "below the bar of 90%" in said
    assert (workspace.folder / "gate.xml").exists()


def test_compare_prints_a_line_per_pair(run, workspace):
    workspace.provider.respond = lambda call: reply("first")
    workspace.write(
        "pairs.jsonl",
        [{"id": n, "input": "Which?", "output_a": "one", "output_b": b} for n, b in enumerate(["two", ""])],
    )
    lines = run("compare pairs.jsonl --rubric preference --json")
    assert [(line["id"], line["winner"], line["consistent"]) for line in lines] == [
        ("0", "tie", False),
        ("1", "a", True),
    ]
    assert "b wins 25.0%" in run("compare pairs.jsonl --min-win-rate 0.5", status=1)


def test_distill_says_what_it_lacks(run):
    assert "Refused. It needs 300 distinct traces" in run("distill --rubric task_success", status=1)
    assert run("distill --rubric task_success --json", status=1)[0]["accepted"] is False
    assert "has no distilled judge" in run("distill --rubric task_success --off")
