import re

import pytest

from judgecore.errors import UserError
from rubrics.loader import built_in_names, load_rubric
from rubrics.scaffold import write_rubric
from tests.rubrics.written import rubric_from
from tests.support.programs import ROOT
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider


@pytest.mark.parametrize("kind", ["pass_fail", "levels", "pairwise", "code"])
def test_each_scaffold_is_a_working_rubric_of_its_kind(tmp_path, kind):
    rubric = load_rubric(write_rubric(str(tmp_path / "mine"), kind))
    assert (rubric.name, rubric.kind) == ("mine", kind)


def test_a_scaffold_never_replaces_a_file(tmp_path):
    path = write_rubric(str(tmp_path / "mine.yaml"), "safety")
    with pytest.raises(UserError, match="exists"):
        write_rubric(str(path), "levels")
    assert load_rubric(path).description == load_rubric("safety").description


def test_a_new_rubric_is_checked_and_listed(cli):
    cli.run("rubrics", "new", "refunds")
    cli.configure(rubrics=["refunds.yaml"])
    (checked,) = cli.json("rubrics", "check")
    listed = cli.json("rubrics", "list")
    assert listed[0] == checked and checked["in_use"]
    assert [(each["rubric"], each["in_use"]) for each in listed[1:]] == [(name, False) for name in built_in_names()]


def test_a_python_check_is_tried_beside_the_users_own_rubrics_package(cli):
    (cli.folder / "rubrics").mkdir()
    (cli.folder / "rubrics/__init__.py").write_text("raise SystemExit('the wrong package')")
    (cli.folder / "rubrics/checks.py").write_text("import absent_library\ndef check(transcript): return True")
    rubric_from(cli.folder / "rubrics", {"check": {"python": {"file": "checks.py"}}})
    assert "absent_library" in cli.run("rubrics", "check", "rubrics/mine.yaml", status=2).stderr


def test_the_prompt_shown_is_the_prompt_sent(cli):
    traces = agent_traces([1], failed=True, request="Mail it to ann@shop.example")
    (cli.folder / "traces.pb").write_bytes(traces.SerializeToString())
    with SimulatedProvider(lambda call: {"justification": "No.", "verdict": "fail", "confidence": 1}) as provider:
        cli.configure(judges={"cheap": [provider.judge("openai", "small")]})
        (from_file,) = cli.json("rubrics", "prompt", "task_success", "traces.pb")
        assert not provider.calls
        cli.run("judge", "traces.pb")
    (sent,) = provider.calls
    assert (from_file["system"], from_file["user"], from_file["schema"]) == (sent.system, sent.user, sent.schema)
    assert "ann@shop.example" not in sent.user
    assert sent.user in cli.run("rubrics", "prompt", "task_success", trace_id(1)[:12]).stdout


def test_the_manuals_rubrics_load(tmp_path):
    page = (ROOT / "docs/rubrics.md").read_text()
    (tmp_path / "checks.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    examples = re.findall(r"```yaml\n# \w+\.yaml\n(.*?)```", page, re.DOTALL)
    assert {rubric_from(tmp_path, example).kind for example in examples} == {"pass_fail", "levels", "code"}
