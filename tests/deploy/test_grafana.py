import json
import re
import time
from contextlib import closing
from string import Template

import httpx2
import pytest
import yaml
from pytest import approx

from judgecore.store.database import Database
from judgecore.store.providers import spend
from judgecore.store.verdicts.sums import verdict_totals
from tests.deploy.test_prometheus import installed
from tests.support.failure_history import name_modes, store_sorted, traffic
from tests.support.programs import ROOT, Process, free_port, wait_for
from tests.support.service import Deployment
from tests.support.verdict_history import verdict
from worker.alerts.alerting import raise_alert

pytestmark = pytest.mark.backends

DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
VARIABLES = DASHBOARD["templating"]["list"]
EVERYTHING = {each["name"]: each["allValue"] for each in VARIABLES if "allValue" in each} | {
    "job": "judge",
    "window": "1d",
}


def fill(database, settings, now):
    name_modes(database, "Rude", at=now - 86400)
    groups = [
        ("shop", "prod", "1", 0.1),
        ("shop", "prod", "2", 0.4),
        ("shop", "dev", "2", 0.7),
        ("bank", "prod", "9", 0.2),
    ]
    for *values, failing in groups:
        segments = dict(zip(("service", "environment", "version"), values, strict=True))
        store_sorted(database, traffic(20, {"Rude": failing - 0.05, "Odd": 0.05}, 0.5, 0.4, now, segments=segments))
    with database.write() as connection:
        spend.add(connection, {spend.SpendKey(spend.slot_of(now), "cheap", "m", False): spend.SpendTotals(usd=1.5)})
        raise_alert(connection, settings, "test", "Something is wrong", "", now)


def test_every_query_of_the_dashboard_gives_the_right_values(cli, tmp_path):
    def ask(path, **params):
        return httpx2.get(f"http://127.0.0.1:{port}/api/v1/{path}", params=params).raise_for_status().json()["data"]

    def panels(**chosen):
        """Returns each panel's values by their legend, without the rubric."""
        return {
            panel["title"]: {
                Template(re.sub(r"{{(\w+)}}", r"${\1}", target["legendFormat"]))
                .substitute(series["metric"])
                .removeprefix("task_success: "): float(series["value"][1])
                for target in panel["targets"]
                for series in ask("query", query=Template(target["expr"]).substitute(EVERYTHING | chosen))["result"]
            }
            for panel in DASHBOARD["panels"]
        }

    port, deployment = free_port(), Deployment(cli, rubrics=["task_success"])
    # Two instances of one deployment must not double any figure.
    address = f"127.0.0.1:{deployment.ports['console']}"
    targets = [{"targets": [address], "labels": {"instance": name}} for name in "ab"]
    job = {"job_name": "judge", "scrape_interval": "1s", "static_configs": targets}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    command = [installed("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address=127.0.0.1:{port}")
    with closing(Database.open(deployment.settings)) as database:
        fill(database, deployment.settings, time.time())
        with deployment.serve(), Process(command, tmp_path / "prometheus.log", port=port, cwd=tmp_path):
            wait_for(lambda: httpx2.get(f"http://127.0.0.1:{port}/-/ready").is_success, "Prometheus to be ready")
            wait_for(lambda: len(ask("query", query="tracejudge_workers")["result"]) == 2, "both scrapes")
            with database.write() as connection:
                verdict_totals.add(connection, [verdict(None)] * 3)
            wait_for(lambda: panels()["Unscored verdicts in the last hour"].get("task_success", 0) >= 3, "the count")
            shown, filtered = panels(), panels(service="shop", environment="prod", version="2")
            offered = {}
            for each in VARIABLES:
                if found := re.fullmatch(r"label_values\((.*), (\w+)\)", each["query"]):
                    match = {"match[]": Template(found[1]).substitute(EVERYTHING | {"service": "shop"})}
                    offered[each["name"]] = ask(f"label/{found[2]}/values", **match)

    assert offered == {
        "job": ["judge"],
        "rubric": ["task_success"],
        "service": ["bank", "shop"],
        "environment": ["dev", "prod"],
        "version": ["1", "2"],
    }
    overall, ages, alerts = (shown.pop(title) for title in ("Pass rate", "Age of queues", "Open alerts"))
    assert 0.5 < overall["low"] < overall["task_success"] == approx(0.65) and 0.65 < overall["high"] < 0.8
    assert ages["judging"] == 0 and "judging_batch" not in ages
    assert (alerts["operational"], alerts["drift"]) == (1, 0)
    # Prometheus extrapolates an increase a little beyond the samples that it has.
    assert 3 <= shown.pop("Unscored verdicts in the last hour")["task_success"] <= 9
    expected = {
        "Failure modes": {"Rude": 0.3, "Other": 0.05, "Not sorted": 0},
        "Pass rate by service": {"shop": 0.6, "bank": 0.8},
        "Pass rate by service and environment": {"shop prod": 0.75, "shop dev": 0.3, "bank prod": 0.8},
        "Pass rate by service and version": {"shop 1": 0.9, "shop 2": 0.45, "bank 9": 0.8},
        "Pass rate by service, environment and version": {
            "shop prod 1": 0.9,
            "shop prod 2": 0.6,
            "shop dev 2": 0.3,
            "bank prod 9": 0.8,
        },
        "Verdicts by service": {"shop": 60, "bank": 20},
        "Spend today": {"Spent": 1.5, "Cap": 50},
    }
    assert shown == {title: approx(values) for title, values in expected.items()}
    left = [list(values) for title, values in filtered.items() if "by service" in title]
    assert left == [["shop"], ["shop prod"], ["shop 2"], ["shop prod 2"], ["shop"]]
