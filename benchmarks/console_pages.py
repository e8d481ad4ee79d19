"""Times every page of the console over HTTP, on a database of made-up verdicts.

    python -m benchmarks.console_pages [--verdicts 1000000] [--database URL]

A database that already holds verdicts is used as it is, since filling one takes minutes.
"""

import argparse
import itertools
import random
import secrets
import statistics
import string
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta

from judgecore.draw import draw
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.calibration import label_queue, labels
from judgecore.store.database import Database
from judgecore.store.ingest import segments
from judgecore.store.verdicts import browse
from judgecore.trace import Message, ToolCall, Transcript
from judgecore.verdict import Escalation
from rubrics.loader import load_rubric
from tests.support.console import drift_alert, running_console, store_judged
from tests.support.failure_history import sort_at_random
from tests.support.verdict_history import DAY, judgment, verdict
from tracejudge.console.labeller import NAME_COOKIE

LIMIT_MS = 300
RUBRICS = [load_rubric(name) for name in ("task_success", "tool_use", "safety")]
DAYS = 28
RUNS = 7
LABELS = 200
RARE_WORD = "quagga"
TRANSCRIPT = Transcript(
    request="Move my flight to Friday, and refund the seat.",
    answer="Your flight is now on Friday.",
    steps=(Message("assistant", "Looking."), ToolCall("find_booking", '{"id": 7}', '{"day": "Monday"}', False)),
)


def made_up(traces):
    """Oldest first, with reasoning drawn from 20,000 words by Zipf's law, and a new release half-way through."""
    rng, now = random.Random(1), time.time()
    vocabulary = ["refund", *("".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(20_000))]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    def reasoning(number):
        return " ".join(rng.choices(vocabulary, cum_weights=weights, k=40) + [RARE_WORD] * (number == 5))

    for number in range(traces):
        failed = rng.random() < 0.3
        shared = {
            "trace_id": f"{rng.getrandbits(128):032x}",
            "at": now - DAYS * DAY * (1 - number / traces),
            "probability": 1.0 if failed else 0.1,
            "failed_tools": ("find_booking",) * failed,
            "segments": {
                "service": "support",
                "feature": f"feature-{int(rng.expovariate(0.4)) % 10}",
                "version": "1.0" if number < traces / 2 else "2.0",
            },
        }
        for rubric in RUBRICS:
            passed, escalated = rng.random() < (0.45 if failed else 0.9), rng.random() < 0.15
            yield verdict(
                passed,
                reasoning=reasoning(number),
                rubric=rubric.name,
                rubric_version=rubric.version,
                escalation=Escalation.LOW_CONFIDENCE if escalated else None,
                strong=judgment(passed, "strong", reasoning(number)) if escalated else None,
                **shared,
            )


def fill(database, count):
    stream = made_up(-(-count // len(RUBRICS)))
    while batch := list(itertools.islice(stream, 3000)):
        last = store_judged(database, batch, TRANSCRIPT)
        seen = {(int(each.traced_at // DAY), *pair): 1 for each in batch for pair in each.segments.items()}
        with database.write() as connection:
            segments.add(connection, seen)
    now = time.time()
    sort_at_random(database, [rubric.name for rubric in RUBRICS], now)
    with database.write() as connection:
        alerts.start(connection, drift_alert(last[:30:3]))
        for rubric in RUBRICS:
            for trace_id, probability in label_queue.next_offers(connection, rubric.name, rubric.version, LABELS):
                name = "pass" if draw("label", trace_id) < 0.5 else "fail"
                given = (name, *rubric.grades[name][:2], "", now, probability)
                label = labels.Label(trace_id, rubric.name, rubric.version, *given)
                labels.save(connection, label, labels.sample_of(connection, trace_id))


def pages(database):
    long_ago = datetime.now(UTC) - timedelta(days=DAYS - 3)
    with database.read() as connection:
        (old,), deep = browse.page(connection, browse.VerdictSearch(until=long_ago.timestamp()), 1)
        (alert,) = alerts.listed(connection)
        if not label_queue.next_offers(connection, RUBRICS[0].name, RUBRICS[0].version, 1):
            sys.exit("The labelling queue is empty, so its time would mean nothing. Use a new or larger database.")
    return {
        "overview": "/",
        "failures": "/failures",
        "failures in a segment": "/failures?segment=feature%3Dfeature-1",
        "one failure mode": "/failures/1",
        "verdicts": "/verdicts",
        "a page near the end": f"/verdicts?before={deep}",
        "one day": f"/verdicts?from={long_ago:%F}&to={long_ago:%F}",
        "four filters": "/verdicts?rubric=safety&label=fail&tier=strong&segment=feature%3Dfeature-9",
        "a filter that nothing matches": "/verdicts?rubric=safety&tier=code",
        "a segment that ended weeks ago": "/verdicts?segment=version%3D1.0",
        "a common word": "/verdicts?q=refund",
        "a common word in that segment": "/verdicts?q=refund&segment=version%3D1.0&label=pass",
        "a rare word": f"/verdicts?q={RARE_WORD}",
        "a rare and a common word": f"/verdicts?q={RARE_WORD}+refund&rubric=safety",
        "a word that never occurs": "/verdicts?q=nonesuchword",
        "CSV, until its first rows": "/verdicts.csv",
        "one verdict": f"/verdicts/{old.trace_id}",
        "alerts": "/alerts",
        "one alert": f"/alerts/{alert.id}",
        "labelling": "/labelling",
        "the next trace to label": "/labelling/task_success",
        "agreement": "/labelling/task_success/agreement",
        "past labels": "/labelling/task_success/labels",
        "the gold set": "/labelling/task_success/gold.jsonl",
    }


def fetch(client, path):
    """Milliseconds on the clock, and of this process's CPU, which leaves out a PostgreSQL server's."""
    # Each visit is by a new labeller, for whom the queue has to be searched.
    client.cookies.set(NAME_COOKIE, secrets.token_hex(4))
    began, cpu_began = time.perf_counter(), time.process_time()
    with client.stream("GET", path, follow_redirects=True) as response:
        response.raise_for_status()
        next(response.iter_raw()) if path.endswith(".csv") else response.read()
    return (time.perf_counter() - began) * 1000, (time.process_time() - cpu_began) * 1000


def measure(url, count):
    database = Database.open(Settings(database=url))
    with database.read() as connection:
        is_empty = not browse.page(connection, browse.VerdictSearch(), 1).verdicts
    if is_empty:
        fill(database, count)
    print(f"{'page, in ms':<34}{'first':>8}{'median':>8}{'CPU':>8}")
    slowest = 0
    with running_console(database, rubrics=[rubric.name for rubric in RUBRICS]) as client:
        for name, path in pages(database).items():
            clock, cpu = zip(*(fetch(client, path) for _ in range(RUNS)), strict=True)
            slowest = max(slowest, statistics.median(clock))
            print(f"{name:<34}{clock[0]:>8.0f}{statistics.median(clock):>8.0f}{statistics.median(cpu):>8.0f}")
    print(f"The slowest median is {slowest:.0f} ms, against a limit of {LIMIT_MS}.")
    return slowest < LIMIT_MS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verdicts", type=int, default=1_000_000)
    parser.add_argument("--database", help="else a temporary SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if measure(arguments.database or f"sqlite:///{folder}/console.db", arguments.verdicts) else 1)
