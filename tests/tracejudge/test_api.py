import re
import subprocess
import sys

from tests.support import evals
from tests.support.programs import ROOT
from tests.support.replay import reply, shown

workspace = evals.workspace


def test_importing_the_package_loads_nothing_else_of_ours():
    code = "import sys, tracejudge; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"judgecore", "worker", "pydantic"} & set(loaded)


def test_the_documented_examples_run(workspace, monkeypatch):
    def knows_the_capital(call):
        blocks = shown(call)
        if "answer" in blocks:
            return reply("pass" if blocks["reference"] in blocks["answer"] else "fail")
        return reply("first" if "Canberra" in blocks["first_answer"] else "second")

    workspace.provider.respond = knows_the_capital
    monkeypatch.chdir(workspace.folder)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
    assert len(workspace.provider.calls) == 4
