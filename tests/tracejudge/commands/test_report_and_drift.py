import random
import time

from pytest import approx

from judgecore.settings import load_settings
from judgecore.store.database import Database
from tests.support.hooks import Hook
from tests.support.programs import wait_for
from tests.support.service import Deployment, judges, reply
from tests.support.traces import agent_spans, request_of
from tests.support.verdict_history import DAY, NOW, spread, store
from tracejudge.demo.simulated_provider import SimulatedProvider


def test_report_shows_weighted_rates_and_says_whose_they_are(cli):
    cli.configure()
    database = Database.open(load_settings(cli.folder / "tracejudge.yaml"))
    ago = (NOW - time.time()) / DAY + 1
    store(database, spread(40, 0.45, ago, 1, failed_tools=("a",)), spread(100, 0.9, ago, 1, probability=0.1))
    database.close()
    [line] = cli.json("report", "--since", "2d")
    assert (line["rubric"], line["segment"], line["judged"], line["traffic"]) == ("task_success", None, 140, 1040)
    assert line["low"] < line["pass_rate"] == approx(918 / 1040) and line["high"] > line["pass_rate"]
    shown = cli.run("report", "--by", "stratum").stdout
    assert all(words in shown for words in ("failed_tools", "45.0% (", "cheap tier", "never calibrated", "Spend: $0"))
    assert "user_segment" in cli.run("report", "--by", "user", status=2).stderr


def test_a_test_alert_names_the_sink_that_failed(cli):
    with Hook() as good, Hook(lambda post: (403, b"")) as bad:
        cli.configure(alerts=[{"type": "webhook", "url": hook.url} for hook in (good, bad)])
        trials = cli.json("alerts", "test", status=1)
    assert [(trial["sink"], trial["ok"]) for trial in trials] == [("webhook", True), ("webhook-2", False)]
    assert [post.json["status"] for post in good.posts] == ["firing", "resolved"]


def test_two_back_dated_weeks_sent_to_serve_raise_exactly_one_alert(cli):
    def respond(call):
        return (
            reply("fail", justification="It promises a refund that policy forbids.")
            if "refund" in call.user
            else reply()
        )

    now, chance = time.time(), random.Random(1)
    ages = [chance.uniform(0, 14) for _ in range(600)]
    answers = [
        "A refund is on its way." if chance.random() < (0.1 if age > 7 else 0.4) else "It ships." for age in ages
    ]
    spans = [span for n, age in enumerate(ages) for span in agent_spans(n, at=now - age * DAY, answer=answers[n])]
    with SimulatedProvider(respond, record=False) as provider, Hook() as hook:
        deployment = Deployment(
            cli,
            judges=judges(provider),
            sampling={"successes": 1},
            alerts=[{"type": "webhook", "url": hook.url}],
            drift={"every_seconds": 0.5, "regression_size": 50},
        )
        with deployment.serve():
            deployment.post(request_of(spans))
            deployment.settled(600)
            [alert] = (post.json for post in wait_for(lambda: hook.posts, "the alert"))
            overall = cli.json("drift")[0]
            assert (overall["segment"], overall["state"], overall["cause"]) == (None, "drift", "quality")
            assert (overall["previous"], overall["current"]) == approx((alert["previous"], alert["current"]), abs=0.01)
            assert alert["title"] in cli.run("drift").stdout
            assert [each["id"] for each in cli.json("alerts", "list")] == [alert["id"]]
            cli.run("alerts", "accept", alert["id"])
            wait_for(lambda: len(hook.posts) > 1, "its end")
    assert [(post.json["status"], post.json["ending"]) for post in hook.posts] == [
        ("firing", None),
        ("resolved", "accepted"),
    ]
    assert alert["judge_checked"]
