"""Writes released_database.json. It runs only on the released code, and no test imports it.

    git worktree add ../released ea2bd6a && cd ../released && make .venv/dev.stamp
    PYTHONPATH=. .venv/bin/python THIS_FILE OUTPUT_FILE

The released `serve` receives every trace and is stopped while work waits at each stage. The judges are simulated.
The file holds every row of the SQLite database, and what the released commands printed of it.
"""

import base64
import json
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs
from rubrics.loader import load_rubrics
from tests.support.cli import Cli
from tests.support.console import drift_alert
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import free_port, wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_traces, trace_id
from tracejudge.demo.simulated_provider import Answer, SimulatedProvider
from worker.alerts.alerting import start_alert


def respond(call):
    is_cheap = call.model == "cheap-judge"
    if "order waiting" in call.user or ("order escalated" in call.user and not is_cheap):
        return Answer("Overloaded", status=503, delay=600)
    if "order doubted" in call.user or "order escalated" in call.user:
        return reply("pass", 0.5) if is_cheap else reply("fail", justification="The order was never found.")
    return reply("fail", justification="It invents a date.") if "order failed" in call.user else reply()


def fill(cli, provider):
    # The sinks are never started, so that what is for them stays in the outbox.
    export = [OtlpSink().export(inline=True, inline_deadline_seconds=300)]
    hook = {"type": "webhook", "url": f"http://127.0.0.1:{free_port()}"}
    deployment = Deployment(
        cli,
        judges=judges(provider, bottom_share=0, audit_share=0),
        rubrics=["task_success"],
        sampling={"successes": 1},
        export=[*export, OtlpSink().export(name="plain")],
        alerts=[hook],
    )
    settings = deployment.settings
    database = Database.open(settings)

    def waiting():
        with database.read() as connection:
            return jobs.of_traces(connection, [trace_id("waiting"), trace_id("escalated")])

    process = deployment.serve().start()
    deployment.post(agent_traces(["passed", "doubted"]))
    deployment.post(agent_traces(["failed"], failed=True))
    wait_for(lambda: len(cli.json("verdicts")) == 3, "three verdicts")
    deployment.post(agent_traces(["waiting", "escalated"]))
    wait_for(lambda: len(found := waiting()) == 2 and any(job.escalated for job in found), "two waiting jobs")
    process.kill()

    rubric = load_rubrics(settings)["task_success"]
    with database.write() as connection:
        for key, name in (("passed", "pass"), ("doubted", "fail"), ("failed", "fail")):
            sample, grade = samples.get(connection, [trace_id(key)])[trace_id(key)], rubric.grades[name]
            label = labels.Label(trace_id(key), rubric.name, rubric.version, name, *grade[:2], "A note", time.time(), 1)
            labels.save(connection, label, sample)
        start_alert(connection, settings, drift_alert(rubric_version=rubric.version))
    cli.run("calibrate", "--rubric", "task_success")

    deployment.configure(sampling={"successes": 1, "quiet_seconds": 20})
    process = deployment.serve("sampler").start()
    deployment.post(agent_traces(["undecided"]))
    process.kill()
    database.close()
    return database.file


def tables_of(file):
    connection = sqlite3.connect(file)
    connection.row_factory = sqlite3.Row
    query = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
    names = [name for (name,) in connection.execute(query)]
    return {
        name: [dict(row) for row in connection.execute(f"SELECT * FROM {name}")]
        for name in names
        if not name.startswith(("sqlite_", "verdict_terms", "tracejudge_version"))
    }


def as_text(sections):
    """JSON with one row on each line."""

    def line(row):
        return json.dumps(row, default=lambda blob: {"base64": base64.b64encode(blob).decode()})

    parts = (f'"{name}": [\n' + ",\n".join(map(line, rows)) + "\n]" for name, rows in sections.items() if rows)
    return "{\n" + ",\n".join(parts) + "\n}"


with tempfile.TemporaryDirectory() as folder, SimulatedProvider(respond) as simulated:
    commands = Cli(Path(folder))
    tables = tables_of(fill(commands, simulated))
    shown = ("verdicts", "report", "alerts list", "labels --rubric task_success")
    lines = {command: commands.run(*command.split(), *["--json"] * ("labels" not in command)) for command in shown}
    printed = {command: [json.loads(line) for line in run.stdout.splitlines()] for command, run in lines.items()}
    Path(sys.argv[1]).write_text(f'{{"printed": {as_text(printed)},\n"tables": {as_text(tables)}}}\n')
