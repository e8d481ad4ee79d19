"""Measures how well the failure modes recover planted causes, and lists the modes of real judges' reasoning.

The real job runs on a new database, and the loopback provider replays a model's replies to its prompts. If a prompt has
no reply yet, the prompts of that step are written to --prompts. Have a model answer them without seeing the causes,
append {"id": ..., "reply": ...} lines to the replies, and run this again. With --live it calls the cheap judge.
"""

import argparse
import gzip
import json
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize
from sqlalchemy import select

from benchmarks.rubrics import DATA
from benchmarks.support.recorded_replies import (
    fix_masking_key,
    json_lines,
    prompt_id,
    prompt_records,
    read_replies,
    write_json_lines,
)
from judgecore.failure_mode import OTHER_MODE
from judgecore.settings import Settings, load_settings
from judgecore.store.database import Database
from judgecore.store.failures import modes
from judgecore.store.failures.failures import failures
from judgecore.store.ingest.counts.demand import slot_of
from judgecore.store.providers import spend
from rubrics.config import Config
from tests.support.verdict_history import store, verdict
from tracejudge.demo.simulated_provider import SimulatedProvider, simulated_mode_reply
from worker.failures.allowance import TIER
from worker.failures.job import sort_failures

# A model wrote each line's reasoning to show that line's cause. No judge saw a real trace for it.
PLANTED = Path(__file__).with_name("failure_modes_planted.jsonl.gz")
REPLIES = Path(__file__).with_name("failure_modes_replies.jsonl")
# The bill for judging is made up: 15% of verdicts fail, and each costs 3,000 tokens in and 300 out at `PRICE`.
PRICE = {"input": 0.1, "output": 0.5}
JUDGING_USD_A_FAILURE = (3000 * PRICE["input"] + 300 * PRICE["output"]) / 1e6 / 0.15


def planted():
    return json_lines(gzip.decompress(PLANTED.read_bytes()).decode())


def tau_airline():
    rows = json_lines((DATA / "labels/reasons_tau_airline_task_success.jsonl").read_text())
    return [{"reasoning": row["justification"]} for row in rows if row["verdict"] == "fail"]


def tau2():
    rows = json_lines((DATA / "labels/reasons_tau2_gpt4o.jsonl").read_text())
    given = (each for row in rows for each in row["recorded"].values())
    return [{"reasoning": each["justification"]} for each in given if each["verdict"] == "fail"]


DATA_SETS = {"planted": planted, "tau_airline": tau_airline, "tau2": tau2}


def run_job(rows, judges):
    """Returns the name of each row's mode, None for "other" or unsorted, and the spend on modes."""
    now = time.time()
    judged = [
        verdict(False, now - 60 - number, reasoning=row["reasoning"], trace_id=f"{number:032x}")
        for number, row in enumerate(rows)
    ]
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database=f"sqlite:///{folder}/modes.db", rubrics=["task_success"], judges=judges)
        with closing(Database.open(settings)) as database:
            store(database, judged)
            with database.write() as connection:
                fix_masking_key(connection)
                bill = spend.SpendTotals(usd=len(rows) * JUDGING_USD_A_FAILURE)
                spend.add(connection, {spend.SpendKey(slot_of(now), "cheap", "made-up", False): bill})
            sort_failures(database, Config.of(settings), now, at_once=True)
            with database.read() as connection:
                names = {mode.id: mode.name for mode in modes.catalogue(connection)} | {OTHER_MODE: None, None: None}
                mode_ids = connection.scalars(select(failures.c.mode_id).order_by(failures.c.trace_id)).all()
                [spent] = (
                    each for (tier, _), each in spend.between(connection, now, time.time()).items() if tier == TIER
                )
    return [names[mode_id] for mode_id in mode_ids], spent


def replayed(rows, replies):
    """Also returns the prompts of the first step that lacks replies. Later steps depend on them, and are left out."""
    unanswered, blocked = {}, []

    def respond(call):
        if unanswered and call.system != next(iter(unanswered.values())).system:
            blocked.append(call)
        if not blocked and prompt_id(call) not in replies:
            unanswered[prompt_id(call)] = call
        return replies.get(prompt_id(call)) or simulated_mode_reply(call)

    with SimulatedProvider(respond) as provider:
        provider.respond_about_modes = respond
        return *run_job(rows, {"cheap": [provider.judge("openai", "replayed", price=PRICE)], "strong": []}), unanswered


def recovery(causes, names):
    """A cause is found if one mode holds most of its failures, and most of that mode's failures have that cause."""
    by_cause, sizes = defaultdict(Counter), Counter(names)
    for cause, name in zip(causes, names, strict=True):
        by_cause[cause][name] += 1
    rows = []
    for cause, count in Counter(causes).most_common():
        name, shared = by_cause[cause].most_common(1)[0]
        recall, precision = shared / count, shared / sizes[name]
        found = name is not None and min(recall, precision) > 0.5
        figures = {"recall": round(recall, 2), "precision": round(precision, 2)}
        rows.append({"cause": cause, "share": count / len(causes), "found": found, "mode": name} | figures)
    return {"adjusted_rand_index": round(adjusted_rand_score(causes, list(map(str, names))), 3), "causes": rows}


def word_clusters(rows):
    """Scores k-means on TF-IDF, with similar clusters joined, as drift alerts once used it and at its best setting."""
    words = r"\b[^\W\d_](?:[^\W\d]|'){0,30}\b"
    vectorizer = TfidfVectorizer(token_pattern=words, stop_words="english", min_df=3, sublinear_tf=True)
    vectors, causes = vectorizer.fit_transform(row["reasoning"] for row in rows), [row["cause"] for row in rows]
    scores = {}
    for count in 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 50:
        clusters = KMeans(count, n_init=4, random_state=0).fit(vectors)
        centres = normalize(clusters.cluster_centers_)
        for cosine in 0.2, 0.3, 0.4, 0.5, 0.6, 0.99:
            labels = connected_components(centres @ centres.T > cosine)[1][clusters.labels_]
            result = recovery(causes, labels.tolist())
            scores[count, cosine] = result["adjusted_rand_index"], sum(each["found"] for each in result["causes"])
    chosen = {"as_once_used": scores[10, 0.6], "best": max(scores.values())}
    return {name: {"adjusted_rand_index": index, "causes_found": found} for name, (index, found) in chosen.items()}


def summary(rows, names, spent):
    result = {
        "failures": len(rows),
        "calls": spent.calls,
        "usd": round(spent.usd, 5),
        "share_of_made_up_bill": round(spent.usd / (spent.usd + len(rows) * JUDGING_USD_A_FAILURE), 4),
        "modes": dict(Counter(name or "other" for name in names).most_common()),
    }
    if "cause" in rows[0]:
        result |= recovery([row["cause"] for row in rows], names) | {"word_clusters": word_clusters(rows)}
    return result


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failure_modes", description=__doc__)
    parser.add_argument("--data", choices=DATA_SETS, action="append")
    parser.add_argument("--replies", type=Path, default=REPLIES)
    parser.add_argument("--prompts", type=Path, default=Path("failure-mode-prompts.jsonl"))
    parser.add_argument("--live", action="store_true", help="call the cheap judge of your configuration")
    options = parser.parse_args(arguments)
    replies = read_replies(options.replies)
    prompts = []
    for name in options.data or DATA_SETS:
        rows = DATA_SETS[name]()
        names, spent, unanswered = (
            (*run_job(rows, load_settings().judges), {}) if options.live else replayed(rows, replies)
        )
        prompts += prompt_records(unanswered)
        if not unanswered:
            print(json.dumps({"data": name} | summary(rows, names, spent), indent=1))
    if prompts:
        write_json_lines(options.prompts, prompts)
        print(f"{len(prompts)} prompts have no reply yet. They are in {options.prompts}.")


if __name__ == "__main__":
    main()
