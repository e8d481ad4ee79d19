from dataclasses import replace

import pytest
from pydantic import ValidationError
from pytest import approx

from benchmarks.budget_shares import simulate
from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.store import alerts
from judgecore.store.ingest.counts import demand
from judgecore.store.ingest.counts.demand import REST, SLOT, Demand, UnjudgedWork
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.thinning import Thinning
from judgecore.times import DAY
from rubrics.config import Config
from sampler.decide.decider import Decider
from tests.support.conversations import IDLE, Chats
from tests.support.traces import trace_id
from tests.support.verdict_history import judgment, verdict
from tracejudge.queries.status import pipeline_status
from worker.budget.thinning import ServiceLoad, current_thinning, fit_to_cap
from worker.budget.trace_costs import Costs

NOON = 20_000 * DAY + DAY // 2
A_CENT = Costs(0.01, 0.01, 0.01, 0.05)


def dollars_for(shares, **wanted):
    """Returns what each service gets of a cap of $100, of which about $91 is planned for."""
    loads = {name: ServiceLoad(A_CENT, Demand(0, wanted.get(name or "rest", 0) * 100)) for name in (*shares, REST)}
    factors = fit_to_cap(Budget(service_shares=shares), 100, 0, loads, UnjudgedWork())
    return {name: usd * factors[REST if name == "rest" else name].others for name, usd in wanted.items()}


def test_a_share_is_kept_when_needed_and_lent_when_not():
    shares = {"shop": 0.6, "bank": 0.3}
    assert dollars_for(shares, shop=500, bank=500, rest=500) == approx(
        {"shop": 54.8, "bank": 27.4, "rest": 9.1}, abs=0.1
    )
    # A lender keeps back half as much again as it is expected to need.
    assert dollars_for(shares, shop=10, bank=500, rest=500) == approx({"shop": 10, "bank": 57.2, "rest": 19.1}, abs=0.1)
    assert dollars_for({"shop": 1}, shop=30, rest=500) == approx({"shop": 30, "rest": 46.3}, abs=0.1)
    assert dollars_for(shares, shop=1, bank=80, rest=5) == {"shop": 1, "bank": 80, "rest": 5}


@pytest.mark.parametrize(
    ("shares", "message"),
    [({"a": 0.7, "b": 0.4}, "add up to 110%"), ({"a": 30}, "write 30% as 0.3"), ({"a*": 0.1}, "without wildcards")],
)
def test_impossible_shares_are_refused(shares, message):
    assert Budget(service_shares={"a": 0.1, "b": 0.2, "c": 0.7})
    with pytest.raises(ValidationError, match=message):
        Budget(service_shares=shares)


def test_a_flood_thins_only_its_own_service_and_the_day_stays_under_the_cap():
    outcomes, bill = simulate(1, 4, {"shop": 0.5, "bank": 0.5})
    assert outcomes["bank"].lowest == 0.5 and outcomes["shop"].lowest < 0.1 and 0.8 < bill < 1
    assert all(each.estimate.low < each.actual < each.estimate.high for each in outcomes.values())
    assert simulate(1, 4, {})[0]["bank"].lowest < 0.25


def test_traces_and_conversations_carry_their_own_services_rate(database):
    chats = Chats(database, sampling={"successes": 1})
    thinning = Thinning(services={"shop": Thinning(1, 0.5)})
    chats.decider = Decider(database, chats.settings, chats.rubrics, lambda _: thinning)
    chats.wait(0)
    names = [(service, f"{service}{n}") for service in ("shop", "bank") for n in range(12)]
    chats.decide(*(chats.turn(name, number, service) for service, name in names for number in (1, 2)))
    chats.wait(IDLE)
    assert [chats.decision(trace_id((name, 1))).rate for name in ("shop0", "bank0")] == [0.5, 1]
    assert {each.probability for n in range(12) for each in chats.revisions(f"shop{n}")} == {0.5}
    recorded = chats.read(demand.since, 0, ["shop"])
    assert [sum(each.others for each in recorded[name].values()) for name in ("shop", REST)] == [36, 36]
    shop, bank = (sum(each.sampled for each in recorded[name].values()) for name in ("shop", REST))
    assert 0 < shop < bank == 36


def flood(database, usd, shop):
    with database.write() as connection:
        first = replace(judgment(True), cost_usd=usd)
        verdicts.save(connection, [verdict(True, NOON - 60, first=first, segments={"service": "shop"})])
        for back in 1, 2, 3:
            demand.add(connection, NOON - back * SLOT, [("shop", shop), ("bank", Demand(1, 1, 2))])


def test_status_and_the_alert_name_the_service_that_is_thinned(database):
    settings = Settings(budget={"service_shares": {"shop": 0.5}})
    flood(database, 0.01, Demand(500, 500, 1000))
    thinning = current_thinning(database, settings, NOON)
    assert thinning.of("shop").failed_tools < 1 == thinning.of("bank").others
    status = pipeline_status(database, Config.of(settings), NOON + 5)
    assert [each["service"] for each in status.record()["thinned"]] == ["shop"]
    assert [note for note in status.notes if note.startswith("Traces of shop are sampled at 1% of their usual rate")]
    with database.read() as connection:
        assert [alert.segments for alert in alerts.listed(connection)] == [{"service": ("shop",)}]
    current_thinning(database, Settings(budget={"usd_per_day": 5000}), NOON + 6)
    with database.read() as connection:
        assert alerts.listed(connection) == []


def test_a_backlog_thins_the_service_that_made_it_first(database):
    settings = Settings(budget={"service_shares": {"shop": 0.5}}, sampling={"max_backlog": 80})
    flood(database, 0, Demand(0, 100, 100))
    for waiting, bank in (110, 1), (160, 0.01):
        with database.write() as connection:
            jobs.add(connection, map(str, range(waiting)), ["task_success"], NOON)
        thinning = current_thinning(database, settings, NOON)
        assert (thinning.of("shop").others, thinning.of("bank").others) == (0.01, bank)
