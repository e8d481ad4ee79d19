import json

import pytest

from benchmarks import rubrics
from judgecore.errors import UserError


@pytest.fixture(scope="module")
def prompts(shared_data, tmp_path_factory):
    file = tmp_path_factory.mktemp("rubrics") / "prompts.jsonl"
    rubrics.main(["--rubric", "groundedness", "--prompts", str(file)])
    return [json.loads(line) for line in file.read_text().splitlines()]


def score(prompts, verdict, folder):
    reply = {"justification": "Scripted.", "disqualifier": "none", "verdict": verdict, "confidence": 1}
    file = folder / "replies.jsonl"
    file.write_text("".join(json.dumps({"id": prompt["id"], "reply": reply}) + "\n" for prompt in prompts))
    rubrics.main(["--rubric", "groundedness", "--replies", str(file)])


def test_a_judge_that_passes_everything_misses_every_failure_and_scores_zero(prompts, tmp_path, capsys):
    score(prompts, "pass", tmp_path)
    result = json.loads(capsys.readouterr().out)
    assert (result["items"], result["labelled_fail"], result["false_passes"]) == (120, 57, 57)
    assert result["kappa"]["value"] == result["weighted_kappa"]["value"] == 0


def test_replies_that_leave_a_prompt_out_are_refused(prompts, tmp_path):
    with pytest.raises(UserError, match="no reply to 1 of"):
        score(prompts[1:], "pass", tmp_path)
