"""Measures `rubrics tune` on a house rule and on labels that are coin tosses, by replaying a model's replies.

The real commands run against the loopback provider, under the default models' names and list prices. A reply counts
only for the very prompt that it answered. Prompts that have none are written to `--prompts`; have a model that knows
no label answer them, add {"id": ..., "reply": ...} lines to the replies, and run this again until none is left.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.support.recorded_replies import (
    fix_masking_key,
    prompt_id,
    prompt_records,
    read_replies,
    write_json_lines,
)
from benchmarks.support.tuning_cases import house_rule_cases, with_noise_labels
from judgecore.settings import load_settings
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.trace import JudgedSpan, Sample, Trace
from rubrics.loader import load_rubric
from tests.support.cli import Cli
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.evals.drafts.proposal import TUNING

REPLIES = Path(__file__).with_name("tuning_replies.jsonl")
RUBRIC = "task_success"


class Replay:
    """Answers from the replies, and keeps the prompts that have none."""

    def __init__(self, file=REPLIES):
        self.replies = read_replies(file)
        self.unanswered = {}

    def __call__(self, call):
        if (id := prompt_id(call)) in self.replies:
            return self.replies[id]
        if call.system != TUNING:
            self.unanswered[id] = call
            return {"justification": "No reply was given.", "verdict": "pass", "confidence": 1}
        # A prompt that quotes such stand-in verdicts is not worth answering.
        if "No reply was given." not in call.user:
            self.unanswered[id] = call
        return {"guidance": [], "examples": []}


def deployment(folder, provider, cases):
    """Returns the command line of a new deployment, in which the cases are labelled."""
    folder.mkdir()
    cli = Cli(folder)
    models = {"cheap": "claude-haiku-5-5", "strong": "claude-sonnet-5-6"}
    cli.configure(judges={tier: [provider.judge("anthropic", model)] for tier, model in models.items()})
    version = load_rubric(RUBRIC).version
    with closing(Database.open(load_settings(folder / "tracejudge.yaml"))) as database, database.write() as connection:
        fix_masking_key(connection)
        for number, (transcript, label, note) in enumerate(cases):
            id, passed = hashlib.sha256(transcript.request.encode()).hexdigest()[:32], label == "pass"
            sample = Sample(Trace(id, 2, JudgedSpan(id[:16], 0, 1), transcript), number, "successes", 1.0)
            labels.save(
                connection, labels.Label(id, RUBRIC, version, label, passed * 1.0, passed, note, number, 1.0), sample
            )
    return cli


def tune(folder, provider, cases):
    [result] = deployment(folder, provider, cases).json("rubrics", "tune", RUBRIC, "--yes")
    return result


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--replies", type=Path, default=REPLIES)
    parser.add_argument("--prompts", type=Path, default=Path("tuning-prompts.jsonl"))
    options = parser.parse_args()
    labelled, further = house_rule_cases()
    replay = Replay(options.replies)
    with tempfile.TemporaryDirectory() as name, SimulatedProvider(replay) as provider:
        folder = Path(name)
        results = {
            "house rule": tune(folder / "house", provider, labelled),
            "noise": tune(folder / "noise", provider, with_noise_labels(labelled)),
        }
        if file := results["house rule"]["file"]:
            cli = deployment(folder / "further", provider, further)
            [trial] = cli.json("rubrics", "try", folder / "house" / file, "--yes")
            results["further cases"] = {key: trial[key] for key in ("agreement", "estimated_usd", "spent_usd")}
    if replay.unanswered:
        write_json_lines(options.prompts, prompt_records(replay.unanswered))
        sys.exit(f"{len(replay.unanswered)} prompts have no reply, and were written to {options.prompts}.")
    for run, result in results.items():
        print(json.dumps({"run": run} | result))


if __name__ == "__main__":
    main()
