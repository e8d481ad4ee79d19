"""A working directory whose judges are a loopback provider, for `calibrate`, `gate` and `compare`."""

import json

import pytest
import yaml

from tests.support.replay import reply, shown, two_tiers
from tests.support.verdict_history import NOW
from tracejudge.api import open_dataset_judge
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.evals.calibration.run import run_calibration


def by_the_answer(call):
    """Fails an answer that says "wrong", doubts one that says "maybe", and is garbled by one that says "garble"."""
    answer = shown(call).get("answer", "")
    if "garble" in answer:
        return reply(None)
    doubts = "maybe" in answer and call.model == "cheap"
    return reply("pass" if doubts or "wrong" not in answer else "fail", 0.55 if doubts else 0.95, f"It says {answer}.")


def rows_of(*answers, **columns):
    return [
        {"id": f"q{number}", "input": f"Question {number}?", "output": answer} | columns
        for number, answer in enumerate(answers)
    ]


class EvalWorkspace:
    def __init__(self, folder, provider):
        self.folder, self.provider, self.config = folder, provider, folder / "tracejudge.yaml"
        self.configure()

    def configure(self, cheap="cheap", strong="strong", sections=None, **judges):
        document = {"judges": two_tiers(self.provider, cheap, strong, **judges)} | (sections or {})
        self.config.write_text(yaml.safe_dump(document))

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.folder / name

    def dataset_judge(self, rubric="task_success"):
        return open_dataset_judge(rubric, self.config)

    def calibrate(self, gold, rubric="task_success", now=NOW):
        with self.dataset_judge(rubric) as dataset_judge:
            return run_calibration(dataset_judge, gold, now)


@pytest.fixture
def workspace(tmp_path):
    with SimulatedProvider(by_the_answer) as provider:
        yield EvalWorkspace(tmp_path, provider)
