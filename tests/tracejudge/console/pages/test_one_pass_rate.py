"""Every command, page, metric and alert gives the same pass rate for the same window."""

import csv
import io
import random
import re
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pytest import approx

from judgecore.settings import Settings
from judgecore.store.calibration import labels
from judgecore.trace import Sample, Trace
from judgecore.verdict import Escalation
from rubrics.config import Config
from tests.support.console import EXCHANGE, recent, words_of
from tests.support.verdict_history import DAY, judgment, store
from tracejudge.queries.alerts import find_alerts
from tracejudge.queries.rates.report import gather_report
from worker.drift.check import check_drift

CONFIG = Config.of(Settings(drift={"regression_size": 0}))


@pytest.fixture(autouse=True)
def _within_one_hour():
    """The windows move on the hour, and the commands under test read the real clock."""
    if (left := -time.time() % 3600) < 30:
        time.sleep(left)


def fortnight(count=2400):
    """Refunds got much worse a week ago. The cheap judge passes half of the bad answers, and a fifth are reviewed."""
    chance, found = random.Random(7), []
    for number in range(count):
        ago, feature = (number + 0.5) / count * 14.2 * DAY, chance.choice(["refunds", "search"])
        good = chance.random() < (0.3 if feature == "refunds" and ago < 7 * DAY else 0.85)
        fields = {"probability": chance.choice([0.1, 0.2]), "segments": {"feature": feature}, "review_probability": 0.2}
        if chance.random() < 0.2:
            # The strong tier has been down for half a day.
            fields |= {"escalation": Escalation.AUDIT, "strong": judgment(good, "strong") if ago > DAY / 2 else None}
        found.append(recent(good or chance.random() < 0.5, ago, **fields))
    return found


def label_as_failed(database, judged):
    with database.write() as connection:
        for each in judged:
            label = labels.Label(
                each.trace_id, each.rubric, each.rubric_version, "fail", 0, False, "", time.time(), 0.1
            )
            labels.save(connection, label, Sample(Trace(each.trace_id, 1, each.span, EXCHANGE), each.traced_at, "s", 1))


def reported(database, since=None, until=None, by=None):
    return {each.segment: each for each in gather_report(database, CONFIG, since, until, by, time.time()).rates}


def test_every_surface_gives_the_same_pass_rate(database, database_url, console, cli):
    label_as_failed(database, store(database, fortnight())[::30])
    check_drift(database, CONFIG, time.time())
    cli.configure(database=database_url)
    [week], [before] = cli.json("report", "--since", "7d"), cli.json("report", "--since", "14d", "--until", "7d")
    rate, earlier = week["pass_rate"], before["pass_rate"]
    assert rate < week["audited"]["value"] - 0.02 < week["first_tier"]["value"] - 0.1
    assert before["until"] == week["since"]

    overall, refunds, _ = cli.json("drift")
    assert (overall["previous"], overall["current"]) == approx((earlier, rate))
    assert overall["window"] == {"since": week["since"], "until": week["until"]}
    in_refunds = reported(database, time.time() - 7 * DAY, by="feature")["refunds"].pass_rate.value
    assert refunds["current"] == approx(in_refunds)

    [alert] = (each for each in find_alerts(database) if each.kind == "drift")
    sent = alert.record()
    assert alert.title == f"task_success fell from {earlier:.1%} to {rate:.1%}"
    assert (sent["previous"], sent["current"], sent["culprits"][0].current) == approx((earlier, rate, in_refunds))
    assert sent["current_window"] == overall["window"]

    metric = re.search(r'tracejudge_pass_rate\{rubric="task_success",window="7d"\} (\S+)', console.get("/metrics").text)
    assert float(metric[1]) == approx(rate)

    overview, alert_page = words_of(console.get("/")), words_of(console.get(f"/alerts/{alert.id}"))
    assert f"{rate:.1%} {(rate - earlier) * 100:.1f} points".replace("-", "\u2212") in overview
    assert f"{earlier:.1%} the week before" in overview
    assert f"{earlier:.1%} → {rate:.1%}" in alert_page
    window = re.search("from .*? UTC", cli.run("report", "--since", "7d").stdout)[0]
    assert window in overview and window in alert.detail and window in alert_page

    for day in (time.time() // DAY * DAY - ago * DAY for ago in (1, 9)):
        date, [of_day] = datetime.fromtimestamp(day, UTC), reported(database, day, day + DAY).values()
        point = f"{date.day} {date:%b %Y}: {of_day.pass_rate.value:.1%} ({of_day.pass_rate.low:.1%} to"
        assert point in overview and point in alert_page


@pytest.mark.parametrize("feature", [None, "refunds"])
@pytest.mark.parametrize("days", [None, 3])
def test_the_manuals_formula_gives_the_pass_rate_from_the_csv(database, console, days, feature):
    label_as_failed(database, store(database, fortnight(1200))[::10])
    since = days and (time.time() // DAY - days) * DAY
    filters = {"rubric": "task_success", "segment": f"feature={feature}" if feature else ""}
    if since:
        filters["from"] = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d}"
    text = console.get("/verdicts.csv", params=filters).content.decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["expected_pass"]]
    weights = [1 / float(row["sampling_probability"]) for row in rows]
    passes = [float(row["expected_pass"]) + float(row["label_correction"]) for row in rows]
    rate = sum(weight * passed for weight, passed in zip(weights, passes, strict=True)) / sum(weights)

    estimate = reported(database, since, by=feature and "feature")[feature]
    assert rate == approx(estimate.pass_rate.value)
    assert len(rows) == estimate.judged and estimate.pending > 0
    assert all(float(row["expected_pass"]) == (row["strong_passed"] == "True") for row in rows if row["strong_passed"])


def test_report_doctor_and_the_overview_say_the_same_of_a_lenient_judge(database, database_url, console, cli):
    store(database, fortnight())
    cli.configure(database=database_url, listen={"http": None, "grpc": None, "console": None})
    findings = {each["check"]: each for each in cli.json("doctor", status=1)}
    judge, fall = findings["cheap_judge.task_success"], findings["drift.task_success"]
    assert judge["ok"] and "of the cheap judge's passes" in judge["detail"] and "too lenient" in judge["detail"]
    assert judge["detail"] in " ".join(cli.run("report", "--since", "7d").stdout.split())
    assert fall["ok"] and "`sampling.successes: " in fall["detail"]
    page = re.sub("[` ]", "", words_of(console.get("/")))
    assert all(re.sub("[` ]", "", each["detail"]) in page for each in (judge, fall))


def test_a_good_cheap_judge_gets_no_advice(database, console):
    judged = [recent(number % 10 > 0, number * 60, review_probability=0.5) for number in range(600)]
    reviewed = [
        replace(each, escalation=Escalation.AUDIT, strong=judgment(each.first.passed != (number % 47 == 0), "strong"))
        for number, each in enumerate(judged[::2])
    ]
    store(database, reviewed, judged[1::2])
    page = words_of(console.get("/"))
    assert "The strong judge overturns" in page and "The cheap judge is too" not in page
