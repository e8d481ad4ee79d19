"""Times every page of the console, the API and the commands that read, on a database of made-up verdicts.

    python -m benchmarks.large_database [--verdicts 1000000] [--database URL]

A database that already holds verdicts is used as it is, since filling one takes minutes.
"""

import argparse
import secrets
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.large_database_fill import DAYS, RARE_WORD, RUBRICS, fill
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.calibration import label_queue
from judgecore.store.database import Database
from judgecore.store.verdicts import browse
from tests.support.cli import Cli
from tests.support.console import running_console
from tracejudge.console.labeller import NAME_COOKIE

PAGE_LIMIT_MS = 300
COMMAND_LIMIT_MS = 2000
RUNS = 7
COMMANDS = (
    "status",
    "report",
    "report --by feature --by version",
    "report --by version --baseline 2.0",
    "failures",
    "failures --segment feature=feature-1",
    "failures --since 28d",
    "drift",
    "verdicts --limit 50",
    "verdicts --mode 1 --limit 50",
    "verdicts --feedback disagrees --limit 50",
)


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
        "variants": "/compare",
        "feedback": "/feedback",
        "verdicts": "/verdicts",
        "a page near the end": f"/verdicts?before={deep}",
        "one day": f"/verdicts?from={long_ago:%F}&to={long_ago:%F}",
        "four filters": "/verdicts?rubric=safety&label=fail&tier=strong&segment=feature%3Dfeature-9",
        "a filter that nothing matches": "/verdicts?rubric=safety&tier=code",
        "a segment that ended weeks ago": "/verdicts?segment=version%3D1.0",
        "a common word": "/verdicts?q=refund",
        "a common word in that segment": "/verdicts?q=refund&segment=version%3D1.0&label=pass",
        "a word of the request": "/verdicts?q=flight",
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


def time_pages(database):
    print(f"{'page, in ms':<44}{'first':>8}{'median':>8}{'CPU':>8}")
    slowest = 0
    with running_console(database, rubrics=[rubric.name for rubric in RUBRICS]) as client:
        for name, path in pages(database).items():
            clock, cpu = zip(*(fetch(client, path) for _ in range(RUNS)), strict=True)
            slowest = max(slowest, statistics.median(clock))
            print(f"{name:<44}{clock[0]:>8.0f}{statistics.median(clock):>8.0f}{statistics.median(cpu):>8.0f}")
    print(f"The slowest page's median is {slowest:.0f} ms, against a limit of {PAGE_LIMIT_MS}.")
    return slowest < PAGE_LIMIT_MS


def time_commands(url, folder):
    """Each run is a new process, so the times include its start."""
    cli, slowest = Cli(folder), 0
    cli.configure(database=url, rubrics=[rubric.name for rubric in RUBRICS])
    for command in COMMANDS:
        clock = []
        for _ in range(3):
            began = time.perf_counter()
            cli.run(*command.split())
            clock.append((time.perf_counter() - began) * 1000)
        slowest = max(slowest, statistics.median(clock))
        print(f"{command:<44}{clock[0]:>8.0f}{statistics.median(clock):>8.0f}")
    print(f"The slowest command's median is {slowest:.0f} ms, against a limit of {COMMAND_LIMIT_MS}.")
    return slowest < COMMAND_LIMIT_MS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verdicts", type=int, default=1_000_000)
    parser.add_argument("--database", help="else a temporary SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.database or f"sqlite:///{folder}/large.db"
        database = Database.open(Settings(database=url))
        with database.read() as connection:
            is_empty = not browse.page(connection, browse.VerdictSearch(), 1).verdicts
        if is_empty:
            fill(database, arguments.verdicts)
        sys.exit(not all([time_pages(database), time_commands(url, Path(folder))]))


if __name__ == "__main__":
    main()
