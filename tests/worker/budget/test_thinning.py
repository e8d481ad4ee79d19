import math
from dataclasses import replace

import pytest

from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.store import alerts
from judgecore.store.ingest import samples
from judgecore.store.ingest.counts import demand
from judgecore.store.ingest.counts.demand import REST, SLOT, Demand, UnjudgedWork
from judgecore.store.providers import spend
from judgecore.store.queues import jobs
from judgecore.store.verdicts import verdicts
from judgecore.thinning import Thinning
from judgecore.times import DAY
from judgecore.trace import Sample, Trace, Transcript
from judgecore.verdict import Escalation
from tests.support.verdict_history import judgment, verdict
from worker.budget.forecast import expected_traffic
from worker.budget.thinning import ServiceLoad, current_thinning, fit_to_cap
from worker.budget.trace_costs import Costs, recent_costs

MIDNIGHT = 20_000 * DAY
NOON = MIDNIGHT + DAY // 2
BUDGET = Budget(usd_per_day=100)
A_CENT = Costs(0.01, 0.01, 0.01, 0.05)


def fitted(spent, coming):
    return fit_to_cap(BUDGET, 100, spent, {REST: ServiceLoad(A_CENT, coming)}, UnjudgedWork())[REST]


def live_through(days, traffic):
    """Each slot's thinning and each day's bill. `traffic` gives a slot's demand from the hours since the start."""
    history, factors, bills = ({}, {}), [], []
    for midnight in range(MIDNIGHT, MIDNIGHT + days * DAY, DAY):
        bills.append(0.0)
        for slot in range(midnight, midnight + DAY, SLOT):
            coming = Demand(*(expected_traffic(counts, slot, midnight + DAY + 1200) for counts in history))
            thinning = fitted(bills[-1], coming)
            history[0][slot], history[1][slot] = failed, others = traffic((slot - MIDNIGHT) / 3600)
            bills[-1] += (failed * thinning.failed_tools + others * thinning.others) * 0.01
            factors.append(thinning)
    return factors, bills


def test_traffic_that_fits_is_not_thinned():
    assert set(live_through(2, lambda hour: (20, 40))[0]) == {Thinning()}


def test_a_burst_that_fits_the_day_is_not_thinned_today_or_tomorrow():
    factors, bills = live_through(2, lambda hour: (1000, 3000) if 0.5 <= hour < 0.8 else (1, 2))
    assert set(factors) == {Thinning()}
    assert bills[0] > 80


def test_steady_traffic_is_thinned_evenly_from_its_first_half_hour():
    factors, (bill,) = live_through(1, lambda hour: (20, 200))
    later = [each.others for each in factors[3:]]
    assert max(later) == pytest.approx(min(later), rel=0.05)
    assert {each.failed_tools for each in factors} == {1}
    assert 88 < bill < 95


def test_from_the_second_day_a_busy_afternoon_is_thinned_like_the_quiet_night():
    def office_hours(hour):
        level = 1 - 0.9 * math.cos(2 * math.pi * (hour - 3) / 24)
        return 20 * level, 200 * level

    factors, bills = live_through(2, office_hours)
    second_day = [each.others for each in factors[144:]]
    assert max(second_day) < 1.3 * min(second_day)
    assert 85 < bills[1] < 95 and bills[0] < 95


def test_failed_tool_traces_are_thinned_last_and_nothing_to_zero():
    def thinning(spent):
        return fitted(spent, Demand(3000, 10_000))

    assert thinning(40).failed_tools == 1 and 0.1 < thinning(40).others < 0.3
    assert thinning(80).others == BUDGET.floor and 0.4 < thinning(80).failed_tools < 0.6
    assert thinning(500) == Thinning(BUDGET.floor, BUDGET.floor)


def paid(usd, **fields):
    return verdict(True, NOON - 60, first=replace(judgment(True), cost_usd=usd, input_tokens=1000), **fields)


def queue(database, count, **options):
    with database.write() as connection:
        jobs.add(connection, [f"waiting-{n}" for n in range(count)], ["task_success"], NOON, **options)


def titles(database):
    with database.read() as connection:
        return [(alert.title, alert.status) for alert in alerts.listed(connection, ended_since=0)]


@pytest.mark.parametrize(("usd", "advice"), [(0.01, "usd_per_day"), (None, "`price`")])
def test_what_the_backlog_will_cost_counts_as_spent_and_alerts_once(database, usd, advice):
    settings = Settings(budget={"usd_per_day": 1, "unpriced_calls_per_day": 100})
    with database.write() as connection:
        verdicts.save(connection, [paid(usd) for _ in range(5)])
    queue(database, 85)
    assert current_thinning(database, settings, NOON) == Thinning()
    queue(database, 93)
    assert current_thinning(database, settings, NOON) == Thinning(1, 0.01)
    assert titles(database) == []
    queue(database, 120)
    assert {current_thinning(database, settings, NOON + n) for n in range(3)} == {Thinning(0.01, 0.01)}
    with database.write() as connection:
        assert advice in alerts.listed(connection)[0].detail
        connection.execute(jobs.jobs.delete())
    assert current_thinning(database, settings, NOON + 5) == Thinning()
    assert titles(database) == [("Failed-tool traces are being thinned", "resolved")]


def test_the_plan_uses_todays_spend_and_the_recorded_demand(database):
    with database.write() as connection:
        verdicts.save(connection, [paid(0.01)])
        for slot, usd in (MIDNIGHT - SLOT, 100), (MIDNIGHT, 54.3):
            spend.add(connection, {spend.SpendKey(slot, "cheap", "judge", False): spend.SpendTotals(usd=usd)})
        for back in (1, 2, 3):
            demand.add(connection, NOON - back * SLOT, [(REST, Demand(0, 100))])
    assert current_thinning(database, Settings(budget=BUDGET), NOON).others == pytest.approx(0.5, abs=0.001)


def test_a_backlog_past_its_bound_thins_but_a_backfill_does_not(database):
    settings = Settings(sampling={"max_backlog": 80})
    with database.write() as connection:
        jobs.add(connection, map(str, range(500)), ["task_success"], NOON, batch=True)
    seen = []
    for count in 80, 90, 110, 500:
        queue(database, count)
        seen.append(current_thinning(database, settings, NOON))
    assert seen == [Thinning(1, 1), Thinning(1, 0.5), Thinning(0.5, 0.01), Thinning(0.01, 0.01)]


def test_a_traces_cost_includes_escalations_still_owed_and_leaves_out_traces_no_rubric_took(database):
    strong = {"provider": "openai", "model": "large", "price": {"input": 100, "output": 0}}
    judged = [paid(0.01) for _ in range(98)] + [paid(0.01, escalation=Escalation.AUDIT) for _ in range(2)]
    ids = [each.trace_id for each in judged] + [f"skipped-{n}" for n in range(100)]
    with database.write() as connection:
        verdicts.save(connection, judged)
        traces = (Trace(each, 1, judged[0].span, Transcript()) for each in ids)
        samples.add(connection, [Sample(trace, NOON - 60, "successes", 1) for trace in traces], NOON)
        costs = recent_costs(connection, Settings(judges={"strong": [strong]}).judges, NOON)
    assert costs.usd == pytest.approx(Costs(0.006, 0.006, 0.006, 0.1), rel=0.01)
