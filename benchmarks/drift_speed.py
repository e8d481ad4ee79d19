"""Times `report` and `drift` over ten million verdicts, and what the rollups add to storing one.

    python -m benchmarks.drift_speed [--database URL]

Neither command reads the verdicts themselves. So one hour of them is stored as a worker stores them, and its rollups
and traffic counts are copied to every other hour of nine weeks.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from judgecore.settings import load_settings
from judgecore.store.database import Database
from judgecore.store.ingest.counts import traffic
from judgecore.store.verdicts.sums import rollups
from judgecore.times import HOUR, hour_of
from judgecore.verdict import Verdict
from tests.support.cli import Cli
from tests.support.verdict_history import store, verdict

VERDICTS = 10_000_000
HOURS = 63 * 24
RUBRICS = ("task_success", "tool_use", "safety")
COMMANDS = ("report", "report --since 7d", "report --by feature", "drift")
LIMIT_SECONDS = 2


def one_hour(start: int) -> list[Verdict]:
    """Fifty features in five services, four kinds of user, three models, two versions and ten tools."""
    chance, made = random.Random(1), []
    for number in range(VERDICTS // HOURS // len(RUBRICS) + 1):
        feature, failed = chance.randrange(50), chance.random() < 0.3
        segments = {
            "service": f"service-{feature % 5}",
            "feature": f"feature-{feature}",
            "user_segment": f"plan-{chance.randrange(4)}",
            "model": f"model-{feature % 3}",
            "version": f"1.{chance.randrange(2)}",
            "time_of_day": "morning",
        }
        fields = {
            "trace_id": f"{number:032x}",
            "segments": segments,
            "failed_tools": (f"tool-{chance.randrange(10)}",) if failed else (),
            "conversation_id": str(number // 3),
        }
        at = start + chance.random() * HOUR
        made += [verdict(chance.random() < 0.8, at, 1 if failed else 0.1, rubric=name, **fields) for name in RUBRICS]
    return made


def copy_to_earlier_hours(database: Database) -> None:
    seconds = ", ".join(f"({back * HOUR})" for back in range(1, HOURS))
    with database.write() as connection:
        for table in (rollups.rollups, traffic.traffic, traffic.segment_traffic):
            columns = ", ".join("hour - back" if column.name == "hour" else column.name for column in table.c)
            connection.exec_driver_sql(
                f"WITH earlier(back) AS (VALUES {seconds}) INSERT INTO {table} SELECT {columns} FROM earlier, {table}"
            )
        if not database.file:
            connection.exec_driver_sql("ANALYZE")


def rollup_microseconds(database: Database, verdicts: list[Verdict], batch: int) -> float:
    """Of this process's CPU, for each verdict. Nothing is committed."""
    with database.write() as connection:
        started = time.process_time()
        for start in range(0, len(verdicts), batch):
            rollups.change(connection, added=verdicts[start : start + batch])
        spent = time.process_time() - started
        connection.rollback()
    return spent / len(verdicts) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", default="sqlite:///tracejudge.db", help="an empty one")
    with tempfile.TemporaryDirectory() as folder:
        cli = Cli(Path(folder))
        cli.configure(database=parser.parse_args().database, rubrics=list(RUBRICS))
        database = Database.open(load_settings(cli.folder / "tracejudge.yaml"))
        hour = hour_of(time.time())
        verdicts = store(database, one_hour(hour))
        copy_to_earlier_hours(database)
        for batch in (1, 10, 100):
            spent = rollup_microseconds(database, verdicts[:3000], batch)
            print(f"rollups, {batch} verdicts at once: {spent:.0f} µs each")
        print(f"{sum(line['judged'] for line in cli.json('report')):,} verdicts")
        slowest = 0.0
        for command in COMMANDS:
            seconds = []
            for _ in range(5):
                started = time.perf_counter()
                cli.run(*command.split())
                seconds.append(time.perf_counter() - started)
            print(f"{command}: {statistics.median(seconds):.2f} s")
            slowest = max(slowest, statistics.median(seconds))
    raise SystemExit(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    main()
