"""Times every page of the console, the API and the commands that read, on a database of made-up verdicts.

    python -m benchmarks.large_database [--verdicts 1000000] [--database URL] [NAME ...]

A database that already holds verdicts is used as it is, since filling one takes minutes. With NAME, only the rows
whose name contains one of them are timed. CPU times leave out a PostgreSQL server's.
"""

import argparse
import asyncio
import os
import secrets
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from mcp import Client, StdioServerParameters

from benchmarks.large_database_fill import DAYS, RARE_WORD, RUBRICS, fill
from judgecore.settings import Settings
from judgecore.store import alerts
from judgecore.store.calibration import label_queue
from judgecore.store.database import Database
from judgecore.store.verdicts.search_index import browse
from tests.support.cli import TRACEJUDGE, Cli
from tests.support.console import running_console
from tracejudge.console.labels.labeller import NAME_COOKIE

PAGE_LIMIT_MS = 300
COMMAND_LIMIT_MS = 2000
PAGE_RUNS = 5
COMMAND_RUNS = 3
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
    "verdicts --mode 1 --as-dataset --limit 1000",
    "verdicts --feedback disagrees --limit 50",
)
API_CALLS = (
    "verdicts",
    "verdicts?order=judged&limit=1000",
    "verdicts?tier=code",
    "verdicts?mode=1",
    "verdicts?feedback=down",
    "report",
    "failures",
    "drift",
    "alerts",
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
        "failures of 28 days": "/failures?since=28d",
        "one failure mode": "/failures/1",
        "variants": "/compare",
        "variants of 28 days": "/compare?days=28",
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


def api_calls(database):
    with database.read() as connection:
        (newest,) = browse.page(connection, browse.VerdictSearch(), 1).verdicts
    calls = {f"API {call}": f"/api/v1/{call}" for call in API_CALLS}
    return calls | {"API explain": f"/api/v1/explain/{newest.trace_id}"}


def fetch(client, path):
    # Each visit is by a new labeller, for whom the queue has to be searched.
    client.cookies.set(NAME_COOKIE, secrets.token_hex(4))
    with client.stream("GET", path, follow_redirects=True) as response:
        response.raise_for_status()
        next(response.iter_raw()) if path.endswith(".csv") else response.read()


def call_mcp(folder):
    """Starts the server, asks it for the failure modes, and stops it."""

    async def call():
        async with Client(StdioServerParameters(command=str(TRACEJUDGE), args=["mcp"], cwd=folder)) as client:
            result = await client.call_tool("failures", {})
        assert not result.is_error, result

    asyncio.run(call())


def measure(action):
    """Returns milliseconds on the clock, and of the CPU of this process and of those that it started."""
    began, cpu_began = time.perf_counter(), _cpu_seconds()
    action()
    return (time.perf_counter() - began) * 1000, (_cpu_seconds() - cpu_began) * 1000


def _cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_group(title, actions, runs, limit, names):
    """Prints a row for each action that `names` selects, and returns whether every median is under the limit."""
    chosen = {name: action for name, action in actions.items() if not names or any(each in name for each in names)}
    if not chosen:
        return True
    print(f"{title + ', in ms':<48}{'first':>8}{'median':>8}{'CPU':>8}")
    slowest = 0
    for name, action in chosen.items():
        clock, cpu = zip(*(measure(action) for _ in range(runs)), strict=True)
        slowest = max(slowest, statistics.median(clock))
        print(f"{name:<48}{clock[0]:>8.0f}{statistics.median(clock):>8.0f}{statistics.median(cpu):>8.0f}", flush=True)
    print(f"The slowest median is {slowest:.0f} ms" + (f", against a limit of {limit}.\n" if limit else ".\n"))
    return not limit or slowest < limit


def time_all(database, url, folder, names):
    """Each run of a command is a new process, so its times include the start."""
    rubrics, cli = [rubric.name for rubric in RUBRICS], Cli(folder)
    cli.configure(database=url, rubrics=rubrics)
    with running_console(database, rubrics=rubrics) as client:

        def fetches(paths):
            return {name: partial(fetch, client, path) for name, path in paths.items()}

        groups = [
            ("page", fetches(pages(database)), PAGE_RUNS, PAGE_LIMIT_MS),
            ("API call", fetches(api_calls(database)), COMMAND_RUNS, COMMAND_LIMIT_MS),
            ("command", {each: partial(cli.run, *each.split()) for each in COMMANDS}, COMMAND_RUNS, COMMAND_LIMIT_MS),
            ("MCP", {"MCP failures, with the server's start": partial(call_mcp, folder)}, COMMAND_RUNS, None),
            # Later scrapes reuse a part of the first, which can therefore be timed only once.
            ("metrics", fetches({"the first scrape of metrics": "/metrics"}), 1, COMMAND_LIMIT_MS),
            ("metrics", fetches({"later scrapes of metrics": "/metrics"}), PAGE_RUNS, PAGE_LIMIT_MS),
        ]
        results = [time_group(*group, names) for group in groups]
    return all(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verdicts", type=int, default=1_000_000)
    parser.add_argument("--database", help="else a temporary SQLite file")
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.database or f"sqlite:///{folder}/large.db"
        database = Database.open(Settings(database=url))
        with database.read() as connection:
            is_empty = not browse.page(connection, browse.VerdictSearch(), 1).verdicts
        if is_empty:
            fill(database, arguments.verdicts)
        sys.exit(not time_all(database, url, Path(folder), arguments.names))


if __name__ == "__main__":
    main()
