"""Measures the built-in rubrics against the labels in ../shared/data.

With a judge configured, or a key in the environment, it calls the cheap judge. Without one, it writes the exact
prompts, in an order that says nothing about their labels, and `--replies FILE` scores a model's answers to them.
Each line of replies is {"id": ..., "reply": ...}, and is replayed through the loopback provider and the real SDK.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.support.recorded_replies import (
    fix_masking_key,
    prompt_id,
    prompt_records,
    read_replies,
    write_json_lines,
)
from judgecore.errors import UserError
from judgecore.settings import Settings, load_settings
from judgecore.store.database import Database
from judgestats.agreement import NO_VERDICT, Ratings, kappa_with_interval
from rubrics.config import Config
from tests.sampler.reading.spans import read, replay
from tests.support.programs import ROOT
from tracejudge.demo.simulated_provider import SimulatedProvider
from worker.evals.dataset_judge import DatasetJudge
from worker.evals.datasets import DatasetItem, read_items

DATA = ROOT.parent / "shared" / "data"
LABELS = ("fail", "pass")
SAMPLED_PASSES = 63


def tau_bench(trials):
    """Each run is read from spans, as live traffic is. Its label is the benchmark's own check of the end state."""
    runs = json.loads(gzip.decompress((DATA / "trajectories/tau_bench_airline_gpt4o.json.gz").read_bytes()))
    items = []
    for run in runs:
        if run["trial"] in trials:
            messages = [{key: value for key, value in m.items() if key != "tool_calls" or value} for m in run["traj"]]
            name = f"task {run['task_id']}, trial {run['trial']}"
            items.append(DatasetItem(name, name, read(replay(messages)).transcript, human=LABELS[int(run["reward"])]))
    return items


def mt_rag():
    """Every answer that the raters failed, and a seeded sample of the others, weighted to stand for them all."""
    lines = gzip.decompress((DATA / "labels/pointwise_mtrag_faithfulness.jsonl.gz").read_bytes()).splitlines()
    items = read_items(list(map(json.loads, lines)))
    failed, passed = ([item for item in items if item.human == label] for label in LABELS)
    sampled = random.Random(0).sample(passed, SAMPLED_PASSES)
    return failed + [replace(item, weight=len(passed) / len(sampled)) for item in sampled]


def judge(rubric, items, judges):
    """The cheap tier's label for each item, or None where its reply was unusable."""
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database=f"sqlite:///{folder}/rubrics.db", rubrics=[rubric], judges=judges)
        with closing(Database.open(settings)) as database:
            with database.write() as connection:
                fix_masking_key(connection)
            results = DatasetJudge(settings, database, Config.of(settings).rubrics[rubric]).judge(items, ["cheap"])
    return [result.judgment.label for result in results.by_judge["cheap"]]


def replayed(rubric, items, replies):
    """Returns the labels, and by id the prompts that were sent."""
    with SimulatedProvider(lambda call: replies.get(prompt_id(call), "No reply was given.")) as provider:
        cheap = provider.judge("openai", "replayed", price={"input": 0, "output": 0}, context_tokens=100_000)
        labels = judge(rubric, items, {"cheap": [cheap], "strong": []})
    return labels, {prompt_id(call): call for call in provider.calls}


def agreement(items, labels):
    truth = np.array([LABELS.index(item.human) for item in items])
    given = np.array([[LABELS.index(label) if label else NO_VERDICT for label in labels]])
    weights = np.array([item.weight for item in items])
    result = {
        "items": len(items),
        "labelled_fail": int((truth == 0).sum()),
        "false_passes": int(((truth == 0) & (given == 1)).sum()),
        "false_fails": int(((truth == 1) & (given == 0)).sum()),
        "no_verdict": labels.count(None),
    }
    for name, used in ("kappa", np.ones(len(items))), ("weighted_kappa", weights):
        value, low, high = kappa_with_interval(Ratings(truth, given, used, len(LABELS)))
        result[name] = {"value": round(value, 3), "low": round(low, 3), "high": round(high, 3)}
    return result


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rubrics", description=__doc__)
    parser.add_argument("--rubric", choices=["task_success", "groundedness"], action="append")
    parser.add_argument("--trials", type=int, nargs="+", default=[2, 3], help="of tau-bench; develop on 0 and 1")
    offline = parser.add_mutually_exclusive_group()
    offline.add_argument("--prompts", type=Path, help="write the prompts to this file, and call no model")
    offline.add_argument("--replies", type=Path, help="score the replies in this file, and call no model")
    options = parser.parse_args(arguments)
    data_sets = {"task_success": lambda: tau_bench(options.trials), "groundedness": mt_rag}
    live = None if options.prompts or options.replies else load_settings().judges
    if live and live.missing:
        print("No judge is set up, so the prompts are written. Have a model answer them, and give --replies FILE.")
        live, options.prompts = None, Path("rubric-prompts.jsonl")
    replies = read_replies(options.replies) if options.replies else {}
    prompts = []
    for rubric in options.rubric or data_sets:
        items = data_sets[rubric]()
        labels, sent = (judge(rubric, items, live), {}) if live else replayed(rubric, items, replies)
        if options.prompts:
            prompts += prompt_records(sent, rubric=rubric)
        elif unanswered := sent.keys() - replies.keys():
            raise UserError(
                f"{options.replies} has no reply to {len(unanswered)} of the {len(sent)} prompts of {rubric}. "
                "If the prompts have changed since it was written, write them again with --prompts."
            )
        else:
            judged_by = live.cheap[0].model if live else f"the replies in {options.replies.name}"
            print(json.dumps({"rubric": rubric, "judged_by": judged_by} | agreement(items, labels)))
    if options.prompts:
        write_json_lines(options.prompts, prompts)
        print(f"Wrote {len(prompts)} prompts to {options.prompts}.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
