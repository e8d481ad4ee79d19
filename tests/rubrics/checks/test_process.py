import subprocess
import sys

SCRIPT = """\
import tracejudge

print("started")
print(tracejudge.gate([{"input": "Hello", "output": "Hi"}], "./greets.yaml").passed)
"""


def test_a_script_with_no_main_guard_can_use_a_code_check_and_runs_once(tmp_path):
    (tmp_path / "greets.yaml").write_text("check: {regex: Hi}")
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.stdout.split() == ["started", "True"], result.stderr
