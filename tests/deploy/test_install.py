import re
import subprocess
import sys

import httpx2
import pytest

from tests.support.programs import ROOT, program
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_traces
from tracejudge.demo.simulated_provider import SimulatedProvider


@pytest.mark.backends
@pytest.mark.parametrize(("source", "version"), [("wheel", "3.11"), ("wheel", "3.15"), ("git", "3.11")])
def test_an_install_outside_the_checkout_runs_demo_and_serve(source, version, cli, tmp_path_factory):
    """The wheel gets the pinned libraries, and the install from git the newest that it allows."""
    folder = tmp_path_factory.mktemp("install")
    python = program(f"python{version}", conda=f"python={version}", brew=f"python@{version}")
    subprocess.run([python, "-m", "venv", folder], check=True)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
        requirement = [*folder.glob("*.whl"), "--constraint", ROOT / "constraints.txt"]
    else:
        requirement = [f"git+{ROOT.as_uri()}"]
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *requirement], check=True)
    (cli.folder / "worker.py").write_text("raise SystemExit(9)")
    (cli.folder / "rubrics").mkdir()

    demo = subprocess.run([folder / "bin/tracejudge", "demo"], cwd=cli.folder, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert re.search(r"Drift alert.*\n.*task_success", demo.stdout)
    with SimulatedProvider(lambda call: reply()) as provider:
        deployment = Deployment(cli, judges=judges(provider))
        process = deployment.serve()
        process.command[0] = folder / "bin/tracejudge"
        with process:
            deployment.post(agent_traces([1], failed=True))
            assert deployment.settled(1).verdicts == 1
            assert httpx2.get(deployment.console_url).is_success
