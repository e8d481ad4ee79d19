"""The console and the read API on a database that ea2bd6a wrote."""

import csv
import html
import io
import json
import re
from contextlib import closing
from urllib.parse import urljoin

import psycopg
import pytest
from sqlalchemy import text

from judgecore.settings import Settings
from judgecore.store.database import Database
from tests.support.console import running_console, words_of
from tests.support.traces import trace_id
from tests.upgrade import test_released_database
from tests.upgrade.test_released_database import JUDGED, PRINTED, UNFINISHED

released_url = test_released_database.released_url
[ALERT] = PRINTED["alerts list"]
THEME = {"phrase": "invents a date", "previous": 0.25, "current": 0.75}
CSV_HEADER = (
    "traced_at,trace_id,span_id,rubric,rubric_version,status,label,score,reasoning,confidence,tier,model,escalation,"
    "stratum,sampling_probability,cost_usd,error,segments"
)


@pytest.fixture
def console(released_url):
    """Before the upgrade, the alert gains a theme and one label becomes "can't tell", as ea2bd6a stored those."""
    with closing(Database(released_url)) as released, released.write() as connection:
        themes = {"old": '"themes":[]', "new": f'"themes":[{json.dumps(THEME)}]'}
        connection.execute(text("UPDATE alerts SET alert = replace(alert, :old, :new)"), themes)
        cannot_tell = text("UPDATE labels SET label = NULL, score = NULL, passed = NULL WHERE trace_id = :id")
        connection.execute(cannot_tell, {"id": trace_id("doubted")})
    with (
        closing(Database.open(Settings(database=released_url))) as database,
        running_console(database, rubrics=["task_success"]) as client,
    ):
        yield client


def test_every_page_and_endpoint_opens(console):
    lists = ("verdicts", "report", "failures", "drift", "alerts")
    addresses = {"/", "/metrics", f"/alerts/{ALERT['id']}", *(f"/api/v1/{name}" for name in lists)}
    addresses |= {f"/{page}/{subject}" for page in ("verdicts", "api/v1/explain") for subject in JUDGED | UNFINISHED}
    addresses |= {f"/api/v1/transcripts/{subject}" for subject in JUDGED}
    for page in ("/", "/verdicts", "/labelling"):
        links = re.findall(r'<a [^>]*href="([^"#:]+)"', console.get(page).text)
        addresses |= {urljoin(page, html.unescape(link)) for link in links}
    assert {"/failures", "/labelling/task_success/agreement"} <= addresses
    assert {address for address in addresses if console.get(address, follow_redirects=True).is_error} == set()

    assert "invents a date 25% 75%" in words_of(console.get(f"/alerts/{ALERT['id']}"))
    [alert] = console.get("/api/v1/alerts").json()["items"]
    assert alert["themes"] == [THEME | {"mode_id": None}]
    gold = map(json.loads, console.get("/labelling/task_success/gold.jsonl").text.splitlines())
    expected = {trace_id("passed"): ("pass", "A note"), trace_id("failed"): ("fail", "A note")}
    assert {row["trace_id"]: (row["human"], row["note"]) for row in gold} == expected


def test_the_csv_loads_into_a_table_with_numeric_columns(console, postgres):
    """A strict reader refuses a quote after the byte order mark, and takes a quoted empty cell for text."""
    exported = console.get("/verdicts.csv").content.decode()
    assert exported.startswith(f"\ufeff{CSV_HEADER},")
    names = next(csv.reader(io.StringIO(exported.removeprefix("\ufeff"))))
    numeric = ("score", "confidence", "sampling_probability", "cost_usd")
    columns = ", ".join(f"{name} {'float' if name in numeric else 'text'}" for name in names)
    with psycopg.connect(postgres.new_database()) as connection:
        connection.execute(f"CREATE TABLE exported ({columns})")
        with connection.cursor().copy("COPY exported FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(exported)
        loaded = connection.execute("SELECT trace_id FROM exported WHERE status = 'scored' AND error IS NULL")
        assert {subject for (subject,) in loaded} == JUDGED
