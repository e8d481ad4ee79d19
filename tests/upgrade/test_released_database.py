"""Today's code on a database that ea2bd6a wrote. write_released_database.py says how the data was made."""

import base64
import json
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
from alembic import command, config
from sqlalchemy import Boolean, MetaData, Table, func, select, text

import judgecore.store
from judgecore.settings import Settings
from judgecore.store import alerts, state
from judgecore.store.calibration import labels
from judgecore.store.database import Database
from judgecore.store.schema import all_tables
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.sums.rollups import rollups
from rubrics.config import Config
from rubrics.loader import load_rubric
from tests.support.hooks import Hook
from tests.support.otlp_sink import OtlpSink
from tests.support.programs import wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import trace_id
from tracejudge.demo.simulated_provider import SimulatedProvider
from tracejudge.queries.agreement import stored_agreement
from tracejudge.queries.gold_set import gold_records
from tracejudge.queries.rates.report import gather_report

RELEASED = json.loads(
    Path(__file__).with_name("released_database.json").read_text(),
    object_hook=lambda found: base64.b64decode(found["base64"]) if found.keys() == {"base64"} else found,
)
TABLES, PRINTED = RELEASED["tables"], RELEASED["printed"]
JUDGED = {trace_id(key) for key in ("passed", "doubted", "failed")}
UNFINISHED = {trace_id(key) for key in ("waiting", "escalated", "undecided")}


@pytest.fixture
def released_url(database_url):
    """Schema 0001 with the released rows, which are inserted as they are, past all of today's writers."""
    database = Database(database_url)
    with database.write() as connection:
        migrations = config.Config(attributes={"connection": connection})
        migrations.set_main_option("script_location", str(Path(judgecore.store.__file__).with_name("migrations")))
        command.upgrade(migrations, "0001")
        on_postgres = connection.dialect.name == "postgresql"
        for name, rows in TABLES.items():
            table = Table(name, MetaData(), autoload_with=connection)
            flags = [column.name for column in table.c if isinstance(column.type, Boolean)]
            for row in rows:
                values = row | {flag: row[flag] if row[flag] is None else bool(row[flag]) for flag in flags}
                if on_postgres and name == "verdict_search":
                    values["terms"] = func.to_tsvector("english", row["terms"])
                connection.execute(table.insert().values(values))
            if on_postgres and "id" in table.c and table.c.id.server_default is not None:
                connection.execute(text(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}"))
    database.close()
    return database_url


def covers(new, old):
    """Whether `new` has all that `old` has. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and covers(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(covers, new, old))
    return new == old


def as_json(records):
    return json.loads(json.dumps(list(records), default=vars))


def test_every_row_is_kept_and_reads_as_it_did(released_url, cli):
    cli.configure(database=released_url, rubrics=["task_success"])
    assert covers(cli.json("verdicts"), PRINTED["verdicts"])

    settings = Settings(database=released_url, rubrics=["task_success"])
    database = Database.open(settings)
    with database.read() as connection:
        # Selecting a row decodes its JSON columns into today's types.
        counts = {table.name: len(connection.execute(select(table)).all()) for table in all_tables()}
        # The upgrade adds two rows: that this database has had its first traces, and how many verdicts it numbered.
        counts["state"] -= 2
        assert state.get(connection, "verdict_positions") == len(TABLES["verdicts"])
        assert state.get(connection, "first_traces")["left"] == 0
        # It also adds sums under new dimensions, for combinations of segments.
        dimensions = {row["dimension"] for row in TABLES["rollups"]}
        counts["rollups"] = sum(each in dimensions for each in connection.scalars(select(rollups.c.dimension)))
        assert {name: counts.get(name) for name in TABLES} == {name: len(rows) for name, rows in TABLES.items()}
        assert covers(as_json(alert.record() for alert in alerts.listed(connection)), PRINTED["alerts list"])
        assert covers(as_json(gold_records(connection, "task_success")), PRINTED["labels --rubric task_success"])
        found = browse.page(connection, browse.VerdictSearch(text="invents"), 10).verdicts
        assert [verdict.trace_id for verdict in found] == [trace_id("failed")]

    report = gather_report(database, Config.of(settings), None, None, None, time.time())
    [then], [now] = PRINTED["report"], report.records()
    database.close()
    kept = ("rubric_version", "judge_version", "pass_rate", "judged", "pending", "traffic", "left_out")
    assert {key: now[key] for key in kept} == {key: then[key] for key in kept}
    assert (now["calibration"].kappa, now["calibration"].labels) == (1, 3)


def test_labels_survive_and_take_part_in_agreement_and_in_later_votes(released_url):
    database = Database.open(Settings(database=released_url))
    rubric, released = load_rubric("task_success"), sorted(TABLES["labels"], key=lambda row: row["labelled_at"])
    expected = [{key: value for key, value in row.items() if key != "sample"} for row in released]
    with database.write() as connection:
        assert [asdict(each) for each in labels.combined(connection, rubric.name)] == expected
        people = [asdict(each) for each in labels.by_people(connection, rubric.name)]
        assert people == [row | {"labeller": ""} for row in expected]
        agreement = stored_agreement(connection, rubric)
        assert (agreement.version, agreement.judge.n) == (released[0]["rubric_version"], 3)
        assert agreement.judge.kappa.value == 1

        subject = trace_id("passed")
        correction = labels.Label(subject, rubric.name, rubric.version, "fail", 0, False, "Too vague.", time.time())
        labels.save(connection, correction, labels.sample_of(connection, subject), "Ana")
        notes = [(each.labeller, each.label, each.note) for each in labels.by_people(connection, rubric.name, subject)]
        assert notes == [("", "pass", "A note"), ("Ana", "fail", "Too vague.")]
        agreement = stored_agreement(connection, rubric)
        assert (agreement.judge.n, agreement.judge.hand_picked, len(agreement.disagreements)) == (3, 0, 1)
    database.close()


def test_the_waiting_work_runs_to_its_end(released_url, cli):
    with SimulatedProvider(lambda call: reply()) as provider, OtlpSink() as inline, OtlpSink() as plain, Hook() as hook:
        deployment = Deployment(
            cli,
            database=released_url,
            judges=judges(provider, bottom_share=0, audit_share=0),
            rubrics=["task_success"],
            sampling={"successes": 1},
            export=[inline.export(inline=True), plain.export(name="plain")],
            alerts=[{"type": "webhook", "url": hook.url}],
            # The stored data grows older every day, and must not expire during the test.
            privacy=dict.fromkeys(("transcript_days", "decision_days", "verdict_days"), 36_500),
        )
        with deployment.serve():
            wait_for(lambda: len(plain.spans) >= 6 and hook.posts, "the verdicts and the alert", 90)
            deployment.settled(6)

    assert Counter(span.trace_id for span in plain.spans) == dict.fromkeys(JUDGED | UNFINISHED, 1)
    forwarded = Counter(span.trace_id for span in inline.spans if not span.name.startswith("evaluate"))
    assert forwarded == dict.fromkeys(JUDGED | UNFINISHED, 3)
    [alert] = PRINTED["alerts list"]
    assert [post.json["status"] for post in hook.posts if post.json["id"] == alert["id"]] == ["firing"]
    # The prompt's wording has changed since the release, so its verdicts are those of an earlier rubric version.
    assert [(each["waiting"], each["pending"], each["left_out"]) for each in cli.json("report")] == [(0, 0, 3)]
    stored = cli.json("verdicts")
    assert {each["trace_id"] for each in stored if each["status"] == "scored"} == JUDGED | UNFINISHED
    assert all(any(covers(each, old) for each in stored) for old in PRINTED["verdicts"])
