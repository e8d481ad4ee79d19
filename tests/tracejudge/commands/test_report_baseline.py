import time
from dataclasses import replace

import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.verdicts.sums import rollups
from judgecore.times import HOUR, hour_of
from judgecore.verdict import Escalation
from rubrics.config import Config
from tests.support.cli import Cli
from tests.support.console import running_console
from tests.support.variants import hourly_verdicts
from tests.support.verdict_history import NOW, judgment, store
from tracejudge.queries.rates.report import gather_report
from worker.drift.bursts import update_bursts


def blended(end=NOW):
    """Versions 1 and 2 are equal in production, and 1 also runs in staging, in another service and in a bad hour."""
    return [
        *hourly_verdicts(-10, 0, 100, 0.9, end=end, version="1"),
        *hourly_verdicts(-8, 0, 100, 0.9, end=end, version="2"),
        *hourly_verdicts(-10, 0, 30, 0.2, end=end, version="1", environment="staging"),
        *hourly_verdicts(-10, 0, 30, 0.3, end=end, version="1", service="search"),
        *hourly_verdicts(-11, -10, 100, 0.1, end=end, version="1"),
        *hourly_verdicts(-8, 0, 20, 0.6, end=end, version="3"),
        *hourly_verdicts(-20, -15, 20, 0.6, end=end, version="0"),
        *hourly_verdicts(-2, 0, 20, 0.85, end=end, version="4"),
    ]


def compared(database, by="version", baseline="1", **segments):
    report = gather_report(database, Config.of(Settings()), None, None, by, NOW, segments, baseline)
    return {record["segment"]: record for record in report.records()}


def test_like_is_compared_with_like(database):
    store(database, blended())
    rows = compared(database)
    assert rows["2"]["pass_rate"] - rows["1"]["pass_rate"] > 0.2
    outcomes = {name: row["comparison"] for name, row in rows.items()}
    assert outcomes == {"0": "too_early", "1": None, "2": "no_difference", "3": "worse", "4": "too_early"}
    assert (rows["2"]["difference"], rows["2"]["shared_hours"]) == (pytest.approx(0, abs=0.005), 8)
    assert rows["3"]["difference_low"] < rows["3"]["difference"] == pytest.approx(-0.3)
    assert (rows["0"]["difference"], rows["0"]["hours_left"]) == (None, None)
    assert 5 < rows["4"]["hours_left"] < 100
    assert compared(database, baseline="3")["2"]["comparison"] == "better"
    assert compared(database, "service,version")["shop,3"]["comparison"] == "worse"
    assert compared(database, version="2").keys() == {"1", "2"}
    for arguments, message in [
        ({"baseline": "9"}, "version '9' has no verdicts.*: 1, 2"),
        ({"version": "9"}, "version '9' has no verdicts"),
        ({"by": None}, "`baseline` needs the segment"),
        ({"by": "version,version"}, "names version twice"),
        ({"sevrice": "shop"}, "no segment 'sevrice'. `segment` takes"),
    ]:
        with pytest.raises(UserError, match=message):
            compared(database, **arguments)


def test_a_rollout_script_gets_an_exit_status(tmp_path):
    cli, url = Cli(tmp_path), f"sqlite:///{tmp_path}/t.db"
    cli.configure(database=url)
    database = Database.open(Settings(database=url))
    store(database, blended(hour_of(time.time())))
    # These stand for verdicts that had expired before their combinations were summed.
    with database.write() as connection:
        old = rollups.rollups.c.dimension == "", rollups.rollups.c.hour > time.time() - 2 * HOUR
        connection.execute(rollups.rollups.update().where(*old).values(verdicts=rollups.rollups.c.verdicts + 7))
    database.close()
    command = "report", "--by", "version", "--baseline", "1", "--fail-if-worse"
    text = cli.run(*command, status=1).stdout
    assert "60.0% against 90.0%" in text
    assert "7 verdicts of this window were deleted" in text
    assert "too early" in cli.run(*command, "--segment", "version=4", "--segment", "service=shop").stderr
    assert "Nothing could be compared" in cli.run(*command, "--segment", "version=0", status=2).stderr


def test_the_console_compares_with_the_busiest_value(database):
    with running_console(database) as client:
        assert "Nothing to compare" in client.get("/compare").text
        end = hour_of(time.time())
        store(database, hourly_verdicts(-8, 0, 40, 0.9, end=end, version="1"))
        assert "Only one version has verdicts" in client.get("/compare").text
        store(database, hourly_verdicts(-8, 0, 20, 0.6, end=end, version="<b>2"))
        page = client.get("/compare", params={"service": "shop"}).text
        assert ">worse<" in page
        assert "\u221230.0" in page
        assert "<b>2" not in page
        assert ">better<" in client.get("/compare", params={"baseline": "<b>2"}).text
        assert client.get("/compare?by=nothing").status_code == 400


def test_the_difference_agrees_with_the_rates_when_reviews_overturn_one_variants_passes(database):
    def reviewed(verdicts, overturned_in):
        """A third of the verdicts are reviewed, and one pass in `overturned_in` is overturned."""
        for number, each in enumerate(verdicts):
            strong = judgment(each.first.passed and number % overturned_in > 0, "strong") if number % 3 == 0 else None
            yield replace(each, review_probability=1 / 3, escalation=strong and Escalation.AUDIT, strong=strong)

    store(database, reviewed(hourly_verdicts(-8, 0, 100, 0.9, version="1"), 1000))
    store(database, reviewed(hourly_verdicts(-8, 0, 100, 0.9, version="2"), 7))
    rows = compared(database)
    assert rows["2"]["difference"] == pytest.approx(rows["2"]["pass_rate"] - rows["1"]["pass_rate"], abs=0.002)
    assert rows["2"]["difference"] < -0.1
    assert (rows["2"]["comparison"], rows["2"]["hours_left"]) == ("too_early", None)


def test_one_users_burst_does_not_make_a_variant_worse(database):
    usual = [*hourly_verdicts(-8, 0, 50, 0.9, version="1"), *hourly_verdicts(-8, 0, 25, 0.9, version="2")]
    store(database, [replace(each, user_id=each.trace_id) for each in usual])
    store(database, [replace(each, user_id="script") for each in hourly_verdicts(-4, -2, 40, 0, version="2")])
    update_bursts(database, NOW)
    row = compared(database)["2"]
    assert row["pass_rate"] < 0.7
    assert row["difference"] == pytest.approx(0, abs=0.01)


def test_a_few_verdicts_an_hour_are_compared_over_longer_periods(database):
    def sparse(rate, version, first_hour):
        """There is a verdict every second hour, so the two versions never share one."""
        verdicts = hourly_verdicts(0, 100, 1, rate, version=version)
        return [replace(each, traced_at=NOW + (first_hour + 2 * n) * HOUR) for n, each in enumerate(verdicts)]

    store(database, sparse(0.91, "1", -200), sparse(0.58, "2", -199), sparse(0.58, "0", -400))
    rows = compared(database)
    assert (rows["2"]["comparison"], rows["2"]["difference"]) == ("worse", pytest.approx(-0.33, abs=0.03))
    assert rows["0"]["difference"] is None


def test_a_few_heavy_users_who_each_get_one_version_do_not_make_it_worse(database):
    def of_users(feature, version, rates, name):
        verdicts = [hourly_verdicts(-8, 0, 10, rate, version=version, feature=feature) for rate in rates]
        return [replace(each, user_id=name(n, each)) for n, its in enumerate(verdicts) for each in its]

    for version, rates in ("1", [0.99, 0.99, 0.95, 0.9, 0.7]), ("2", [0.99, 0.8, 0.7, 0.65]):
        store(database, of_users("pinned", version, rates, lambda n, _, version=version: f"{version}/{n}"))
        store(database, of_users("light", version, rates, lambda _, each: each.trace_id))
        store(database, of_users("constant", version, rates, lambda *_: "app"))
    pinned = compared(database, feature="pinned")["2"]
    assert (pinned["comparison"], pinned["hours_left"]) == ("too_early", None)
    assert [compared(database, feature=name)["2"]["comparison"] for name in ("light", "constant")] == ["worse"] * 2
