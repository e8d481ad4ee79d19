import re
import subprocess
import sys

from tests.support import evals
from tests.support.programs import ROOT
from tests.support.replay import reply, shown

desk = evals.desk


def test_importing_the_package_loads_nothing_else_of_ours():
    code = "import sys, tracejudge; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"judgecore", "worker", "pydantic"} & set(loaded)


def test_the_documented_examples_run(desk, monkeypatch):
    def knows_the_capital(call):
        blocks = shown(call)
        if "answer" in blocks:
            return reply("pass" if blocks["reference"] in blocks["answer"] else "fail")
        return reply("first" if "Canberra" in blocks["first_answer"] else "second")

    desk.provider.respond = knows_the_capital
    monkeypatch.chdir(desk.folder)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
    assert len(desk.provider.calls) == 4
