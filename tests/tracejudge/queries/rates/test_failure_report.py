from dataclasses import replace

import pytest
from pytest import approx

from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.failures import modes
from judgecore.store.verdicts import verdicts
from judgecore.verdict import Escalation
from rubrics.config import Config
from tests.support.failure_history import name_modes, sort_into, store_sorted, traffic
from tests.support.verdict_history import DAY, NOW, judgment, store, verdict
from tracejudge.queries.rates.failures import gather_failures
from worker.drift.bursts import update_bursts
from worker.reporting.rates import rates_in_window

CONFIG = Config.of(Settings())
USUAL = {"rude": 0.1, "wrong date": 0.05, "odd": 0.02}


@pytest.fixture
def sqlite(tmp_path):
    opened = Database.open(Settings(database=f"sqlite:///{tmp_path}/tracejudge.db"))
    yield opened
    opened.close()


def gathered(database, **options):
    [found] = gather_failures(database, CONFIG, NOW, **options).rubrics
    return found, {part.name: part for part in found.parts}


def changes(database):
    return {name: part.change for name, part in gathered(database)[1].items() if part.mode}


@pytest.mark.parametrize("segments", [{}, {"service": "shop"}, {"service": "shop", "stratum": "successes"}])
def test_the_shares_are_weighted_and_add_up_to_the_failure_rate_of_the_report(database, segments):
    name_modes(database, "rude", "timeout")
    shop = {"segments": {"service": "shop"}}
    reviewed = {"escalation": Escalation.AUDIT, "review_probability": 0.2, **shop}
    store_sorted(
        database,
        traffic(100, {"rude": 0.1, "odd": 0.05}, 7, probability=0.1, review_probability=0.2, **shop),
        traffic(100, {"timeout": 0.5}, 7, failed_tools=("search",), segments={"service": "help"}),
        [verdict(True, strong=judgment(n > 0, "strong", "rude"), **reviewed) for n in range(20)],
    )
    store(database, traffic(10, {"rude": 1}, 1, days=1, **shop))
    found, parts = gathered(database, segments=segments)
    with database.read() as connection:
        [rate] = rates_in_window(connection, NOW - 7 * DAY, NOW, segments=segments)
    assert rate.pass_rate.value < rate.cheap_tier.value - 0.02
    assert sum(part.share.value for part in found.parts) == approx(1 - rate.pass_rate.value)
    weights = {"rude": 101, "timeout": 0 if segments else 50, "Other": 50, "Not sorted": 10}
    scale = found.failure_rate.value / sum(weights.values())
    assert {name: part.share.value for name, part in parts.items()} == approx(
        {k: v * scale for k, v in weights.items()}
    )
    assert all(part.share.low <= part.share.value <= part.share.high for part in found.parts)


def test_failures_that_were_not_drawn_for_sorting_are_spoken_for_by_those_that_were(database):
    _, late = name_modes(database, "rude", "late")
    store_sorted(database, traffic(100, {"rude": 0.2}, 7, days=3))
    thinned = [each for each in store(database, traffic(100, {"late": 0.4}, 3, days=3)) if not each.final.passed]
    sort_into(database, [(each, None if n % 4 else late) for n, each in enumerate(thinned)], probability=0.25)
    shares = {name: part.share.value for name, part in gathered(database)[1].items()}
    assert shares == approx({"late": 0.2, "rude": 0.1})


def test_users_are_counted_once_and_the_turns_of_a_conversation_widen_the_interval(database):
    name_modes(database, "apart", "together")
    store_sorted(
        database,
        traffic(200, {"odd": 0.5}, 7),
        [verdict(False, reasoning="apart", user_id=f"u{n % 7}") for n in range(30)],
        [verdict(False, reasoning="together", conversation_id=f"c{n % 3}") for n in range(30)],
    )
    apart, together = (gathered(database)[1][name] for name in ("apart", "together"))
    assert (apart.failures, apart.users, together.users) == (30, 7, 0)
    assert together.share.high - together.share.low > 1.3 * (apart.share.high - apart.share.low)


def test_a_change_is_given_only_beyond_chance(database):
    name_modes(database, "rude", "wrong date", "loops")
    store_sorted(database, traffic(600, USUAL | {"loops": 0.05}, 14))
    store_sorted(database, traffic(600, USUAL | {"rude": 0.115, "wrong date": 0.13}, 7))
    assert changes(database) == {"rude": "no_clear_change", "wrong date": "up", "loops": "down"}
    assert gathered(database)[1]["wrong date"].change_in_words == "up from 5.0%"


def test_unsorted_failures_are_not_taken_for_a_fall(sqlite):
    name_modes(sqlite, "rude", "wrong date")
    store_sorted(sqlite, traffic(1000, USUAL, 14), traffic(300, USUAL, 7, days=2))
    store(sqlite, traffic(700, USUAL, 5, days=5))
    assert set(changes(sqlite).values()) == {None}
    assert "not sorted" in gathered(sqlite)[0].not_compared


def test_a_change_of_judge_is_not_taken_for_a_change_in_the_traffic(sqlite):
    name_modes(sqlite, "rude")
    store_sorted(sqlite, traffic(300, {"rude": 0.02}, 14), traffic(300, {"rude": 0.3}, 7, judge_version="j2"))
    assert changes(sqlite) == {"rude": None}
    assert "judges have changed" in gathered(sqlite)[0].not_compared


@pytest.mark.parametrize(
    ("before", "change"),
    [({"rude": 0.1, "odd": 0.1}, "newly_named"), ({"rude": 0.2}, "newly_named"), ({"rude": 0.1}, "up")],
)
def test_naming_a_mode_is_not_taken_for_a_change(sqlite, before, change):
    name_modes(sqlite, "rude")
    name_modes(sqlite, "loops", at=NOW - 7 * DAY)
    store_sorted(sqlite, traffic(600, before, 14), traffic(600, {"rude": 0.1, "loops": 0.1}, 7))
    assert changes(sqlite) == {"rude": "no_clear_change", "loops": change}


def test_a_burst_is_shown_and_counts_in_the_share_but_in_no_test(database):
    name_modes(database, "rude", "wrong date")
    usual = traffic(1400, USUAL, 14, days=14, segments={"feature": "chat"})
    store_sorted(database, [replace(each, user_id=f"u{n}") for n, each in enumerate(usual)])
    store_sorted(database, traffic(90, {"wrong date": 1}, 2.3, days=0.1, user_id="bot", segments={"feature": "api"}))
    update_bursts(database, NOW)
    report = gather_failures(database, CONFIG, NOW)
    assert [burst.user_id for burst in report.bursts] == ["bot"]
    part = report.rubrics[0].parts[0]
    assert (part.name, part.change, part.concentrations) == ("wrong date", "no_clear_change", [])
    assert part.in_bursts == approx(90 / 790)
    assert "bot" not in {example.user_id for example in part.examples}


@pytest.mark.parametrize("segments", [{}, {"service": "shop"}])
def test_a_mode_concentrates_only_where_it_is_more_frequent_than_in_the_other_traffic(database, segments):
    name_modes(database, "rude", "refund", "timeout")
    store_sorted(
        database,
        traffic(500, {"rude": 0.1, "refund": 0.01}, 7, segments={"service": "shop", "feature": "chat"}),
        traffic(100, {"rude": 0.1, "refund": 0.3}, 7, segments={"service": "shop", "feature": "refunds"}),
        traffic(50, {"rude": 0.1, "timeout": 0.5}, 7, segments={"service": "help"}, failed_tools=("search",)),
    )
    parts = gathered(database, segments=segments)[1]
    assert parts["rude"].concentrations == []
    assert parts["refund"].concentrations == [
        ("feature=refunds", approx(30 / 35), approx(100 / (600 if segments else 650)))
    ]
    places = {each.segment for each in parts["timeout"].concentrations}
    assert places == (set() if segments else {"service=help", "failed_tool=search"})


def test_a_mode_lists_its_verdicts_also_under_the_id_of_a_mode_merged_into_it(database):
    rude, curt, _ = name_modes(database, "rude", "curt", "late")
    stored = store_sorted(database, traffic(40, {"rude": 0.1, "curt": 0.1, "late": 0.1}, 7))
    with database.write() as connection:
        modes.merge(connection, curt, rude, NOW)
        found = list(verdicts.find(connection, verdicts.Filter(mode=modes.get(connection, curt))))
    assert found == [each for each in reversed(stored) if each.final.reasoning in ("rude", "curt")]
    assert gathered(database)[1]["rude"].examples == found[:3]


def test_old_traces_are_shown_when_the_last_week_has_none(sqlite):
    store(sqlite, traffic(20, {"rude": 0.5}, 100, days=1))
    found, parts = gathered(sqlite)
    assert parts["Not sorted"].share.value == 0.5 and "20 verdicts" in found.outlook
    assert gather_failures(sqlite, CONFIG, NOW, since=NOW - DAY).rubrics == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rubric": "nope"}, "no rubric"), ({"segments": {"colour": "red"}}, "no segment"), ({"since": NOW + 1}, "past")],
)
def test_a_wrong_filter_is_named(sqlite, options, message):
    with pytest.raises(UserError, match=message):
        gather_failures(sqlite, CONFIG, NOW, **options)
