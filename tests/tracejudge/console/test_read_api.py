"""The read API gives what the commands print, in the form that its OpenAPI document describes."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import jsonschema
import pytest
from typer.testing import CliRunner

from tests.support.console import recent, running_console, store_judged
from tests.support.programs import ROOT
from tests.support.shop_history import store_shop
from tracejudge.cli import app

TOKEN = "a-token-for-the-console-in-tests"
on_both_databases = pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)
COMMANDS = [
    "verdicts",
    "verdicts --label fail --rubric task_success --status scored --tier cheap --stratum successes",
    "verdicts --segment version=1.5 --segment feature=cart --since 5d --until 1d",
    "verdicts --mode 1",
    "verdicts --feedback down",
    "verdicts --feedback disagrees",
    "verdicts --user user-1",
    "verdicts --conversation chat/1",
    "verdicts --order judged",
    "verdicts --order judged --label fail --segment version=1.4",
    "report",
    "report --by version --by feature",
    "report --by version,feature --segment service=shop",
    "report --by version --baseline 1.4 --segment feature=cart",
    "failures",
    "failures --rubric task_success --segment version=1.4 --since 2020-01-01",
    "drift",
    "drift --at 2d",
    "alerts list",
    "alerts list --all",
]


@pytest.fixture
def api(database):
    with running_console(database, listen={"console_token": TOKEN}) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        client.document = client.get("/api/v1/openapi.json").json()
        yield client


def checked(api, path, parameters=(), status=200):
    """Returns the reply, after validating it against the OpenAPI document."""
    response = api.get(f"/api/v1/{path}", params=parameters or None)
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/json"), response.text
    operation = api.document["paths"]["/" + re.sub("/.*", "/{id}", path.partition("?")[0])]["get"]
    schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema | {"components": api.document["components"]}).validate(response.json())
    return response.json()


def all_items(api, path, parameters=(), limit=2):
    items, after = [], []
    while True:
        page = checked(api, path, [*parameters, ("limit", limit), *after])
        assert len(page["items"]) <= limit
        items += page["items"]
        if page["next"] is None:
            return items
        after = [("after", page["next"])]


def printed(cli, *words):
    arguments = [*words, "--json", "--config", str(cli.folder / "tracejudge.yaml")]
    return [json.loads(line) for line in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()]


@on_both_databases
def test_each_list_equals_its_command(api, cli, database, database_url):
    cli.configure(database=database_url)
    stored = store_shop(database)
    for command in [*COMMANDS, f"verdicts --trace {stored[0].trace_id}"]:
        parameters = [(name, value or "true") for name, value in re.findall(r"--(\w+) ?(\S*)", command)]
        expected = printed(cli, *shlex.split(command))
        assert expected, command
        assert all_items(api, command.split()[0], parameters, len(expected) // 3 + 1) == expected, command
    assert all_items(api, "drift", [("at", "9999-12-31T23:59")])
    for given in stored[0].trace_id, "f" * 32:
        assert all_items(api, f"explain/{given}") == printed(cli, "explain", given)
    judged = all_items(api, "verdicts", [("order", "judged")], 1000)
    assert len({each["id"] for each in judged}) == len(stored)
    assert printed(cli, "verdicts", "--order", "judged", "--after", str(judged[40]["position"])) == judged[41:]


def test_a_transcript_has_its_blocks_and_verdicts(api, database):
    [stored] = store_judged(database, [recent(False)])
    found = checked(api, f"transcripts/{stored.trace_id}?rubric=task_success")
    assert [block["text"] for block in found["blocks"]] == ["Where is my order?", "It left the warehouse today."]
    assert found["verdicts"] == checked(api, "verdicts")["items"]


@on_both_databases
def test_a_bad_request_is_told_its_cause(api, database):
    store_judged(database, [recent(False)])
    for path, status, cause in [
        ("verdicts?labels=fail", 400, "no parameter `labels`. The parameters are: rubric, label"),
        ("verdicts?limit=1001", 400, "less than or equal to 1000"),
        ("verdicts?limit=0", 400, "`limit`"),
        ("verdicts?tier=best", 400, "'cheap' or 'strong'"),
        ("verdicts?label=pass&label=fail", 400, "given twice"),
        ("verdicts?rubric=a%00b", 400, "NUL"),
        ("verdicts?since=yesterday", 400, "is not a time"),
        ("verdicts?segment=shop", 400, "`segment` takes NAME=VALUE"),
        ("verdicts?user=", 400, "`user` is empty"),
        (f"verdicts?mode={10**30}", 400, "no failure mode"),
        ("verdicts?after=7", 400, "not a cursor"),
        ("verdicts?after=%C3%A9", 400, "not a cursor"),
        ("verdicts?order=judged&after=-1", 400, "not a cursor"),
        ("verdicts?order=judged&feedback=down", 400, "would miss some"),
        ("report?by=colour", 400, "no segment 'colour'"),
        ("report?baseline=1.4", 400, "needs the segment to compare"),
        ("failures?rubric=nonesuch", 400, "no rubric"),
        ("alerts?all=perhaps", 400, "`all`"),
        ("explain/chat%2F404", 400, "No stored conversation"),
        ("transcripts/chat-1", 404, "For a conversation, give the `subject_id`"),
        (f"transcripts/{'f' * 32}", 404, "No transcript or verdict is stored"),
        (f"transcripts/{'f' * 32}?limit=1", 400, "no parameter `limit`"),
    ]:
        assert cause in checked(api, path, status=status)["error"]
    assert [api.get(path).json().keys() for path in ("/api", "/api/v1/", "/api/v2/verdicts")] == [{"error"}] * 3
    assert "/explain/{id}" in api.get("/api/v1/explain?id=1").json()["error"]
    assert (api.post("/api/v1/verdicts").status_code, api.get("/api/v1/verdict").status_code) == (405, 404)


def test_a_records_time_can_be_pasted_into_an_address(api, database):
    store_judged(database, [recent(False), recent(False, ago=7200)])
    _, older = checked(api, "verdicts")["items"]
    assert checked(api, f"verdicts?until={older['traced_at'][:19]}.999999+00:00")["items"] == [older]


def test_every_endpoint_needs_the_token(api):
    api.headers["Authorization"] = "Bearer wrong"
    for path in api.document["paths"]:
        assert "listen.console_token" in checked(api, path[1:].replace("{id}", "f" * 32), status=401)["error"]
    del api.headers["Authorization"]
    response = api.get("/api/v1/openapi.json")
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_examples_in_the_manual_run(api, database, tmp_path):
    manual = (ROOT / "docs/api.md").read_text().replace("http://127.0.0.1:8318", str(api.base_url))
    store_shop(database)

    def run(*command):
        environment = os.environ | {"CONSOLE_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True).stdout

    requests = re.findall("(?m)^curl .*", manual)
    assert requests
    assert all(json.loads(run("sh", "-c", line))["items"] for line in requests)
    [load] = re.findall("(?s)```python\n(.*?)```", manual)
    for count in 48, 49:
        run(sys.executable, "-c", load)
        with closing(sqlite3.connect(tmp_path / "warehouse.db")) as warehouse:
            assert warehouse.execute("SELECT count(*) FROM verdicts").fetchone() == (count,)
        store_judged(database, [recent(True, ago=10**7)])
