"""Thins the sample to fit the day's budget and the bound on the backlog.

What is left of the day's money, less what the backlog will take, is spread over the traffic still expected today.
Traces with a failed tool call are served first, within each service's share of the money. The cap itself is enforced
apart from this, in reservations.py.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from judgecore.alert import Alert
from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest.counts import demand
from judgecore.store.ingest.counts.demand import REST, Demand, UnjudgedWork
from judgecore.store.providers import spend
from judgecore.store.providers.spend import midnight_before
from judgecore.thinning import Thinning
from judgecore.times import DAY
from worker.alerts.alerting import resolve_alert, start_alert
from worker.budget.forecast import HISTORY_DAYS, expected_traffic
from worker.budget.reservations import usable_share
from worker.budget.shares import ServiceNeed, divide, shares_by_service
from worker.budget.trace_costs import Costs, TraceCosts, costs_by_service

_FORECAST_KEY = "budget_forecast"
_ALERT = "failed_tools_thinned"
# Other traces stop this far short of the money that failed-tool traces may use, which absorbs errors of forecast.
_MARGIN = 0.05
# The plan runs a little past midnight, or its last minutes would divide one tiny number by another.
_PAST_MIDNIGHT_SECONDS = 1200
# A service lends only what its share has beyond this multiple of its forecast, in case its traffic grows.
_HEADROOM = 1.5
# A service without samples counts with this many, so that the weights of a mean never add up to zero.
_NONE_YET = 1e-9
_ROUNDING = 1e-9


class ServiceForecast(NamedTuple):
    costs: TraceCosts
    coming: Demand


class BudgetForecast(NamedTuple):
    """These inputs are slow to compute, so samplers share them through the database and renew them now and then."""

    made_at: float
    services: dict[str, ServiceForecast]

    def is_fresh(self, budget: Budget, now: float) -> bool:
        seconds = 30 if sum(each.costs.verdicts for each in self.services.values()) >= 100 else 1
        is_recent = 0 <= now - self.made_at < seconds and midnight_before(now) <= self.made_at
        return is_recent and self.services.keys() == shares_by_service(budget).keys()


class ServiceLoad(NamedTuple):
    """`sampled` counts the service's traces and conversations of today."""

    costs: Costs
    coming: Demand
    sampled: float = 0


class ServiceThinning(NamedTuple):
    """`cause` says what limits the service the most, and what to do about it."""

    failed_tools: float
    others: float
    cause: str


_FORECAST_JSON = TypeAdapter[BudgetForecast | None](BudgetForecast | None)


def current_thinning(database: Database, settings: Settings, now: float) -> Thinning:
    with database.read() as connection:
        forecast = _FORECAST_JSON.validate_python(state.get(connection, _FORECAST_KEY))
    if forecast is None or not forecast.is_fresh(settings.budget, now):
        forecast = _renew_forecast(database, settings, now)
    with database.read() as connection:
        planned = _plan(connection, settings, forecast, now)
        alerted = {alert.key for alert in alerts.listed(connection) if alert.key.startswith(_ALERT)}
    _update_alerts(database, settings, planned, alerted, now)
    factors = {service: Thinning(each.failed_tools, each.others) for service, each in planned.items()}
    return replace(factors.pop(REST), services=factors)


def thinned_services(connection: Connection, settings: Settings, now: float) -> dict[str, ServiceThinning]:
    """Returns who is being thinned, by the samplers' latest forecast. It is empty while no traces are decided."""
    forecast = _FORECAST_JSON.validate_python(state.get(connection, _FORECAST_KEY))
    if not (forecast and now - forecast.made_at < demand.SLOT and forecast.is_fresh(settings.budget, forecast.made_at)):
        return {}
    planned = _plan(connection, settings, forecast, now)
    return {service: each for service, each in planned.items() if min(each.failed_tools, each.others) < 1}


def _plan(
    connection: Connection, settings: Settings, forecast: BudgetForecast, now: float
) -> dict[str, ServiceThinning]:
    budget, day, backlog = settings.budget, spend.day_so_far(connection, now), demand.backlog(connection)
    today = demand.since(connection, midnight_before(now), list(budget.service_shares))
    sampled = {service: sum(each.sampled for each in slots.values()) for service, slots in today.items()}
    in_usd, in_calls = (
        {
            name: ServiceLoad(getattr(costs, unit), coming, sampled[name])
            for name, (costs, coming) in forecast.services.items()
        }
        for unit in ("usd", "unpriced_calls")
    )
    fullness = sum(backlog) / settings.sampling.max_backlog
    by_cause = {
        f"the cap of ${budget.usd_per_day:g} a day is too low for them. Raise `budget.usd_per_day`": fit_to_cap(
            budget, budget.usd_per_day, day.gone_usd, in_usd, backlog
        ),
        "too many calls go to a model of unknown price. Give the judge a `price`": fit_to_cap(
            budget, budget.unpriced_calls_per_day, day.unpriced_calls, in_calls, backlog
        ),
        f"{sum(backlog):,} jobs are waiting, which is past `sampling.max_backlog`. See `tracejudge status`": {
            # A service with less than its share of today's sample is thinned only once the others are at the floor.
            name: fit_to_backlog(fullness - 0.5 * (sampled[name] < share * sum(sampled.values())), budget.floor)
            for name, share in shares_by_service(budget).items()
        },
    }

    def strictest(service: str) -> ServiceThinning:
        limits = [(each[service].failed_tools, each[service].others, cause) for cause, each in by_cause.items()]
        return ServiceThinning(*min(limits))._replace(others=min(others for _, others, _ in limits))

    return {service: strictest(service) for service in forecast.services}


def _update_alerts(
    database: Database, settings: Settings, planned: Mapping[str, ServiceThinning], alerted: set[str], now: float
) -> None:
    ended = set(alerted)
    for service, (failed_tools, others, cause) in planned.items():
        key = f"{_ALERT}/{service}" if service else _ALERT
        # The alert stays open until there is money to spare, so that it does not open and close repeatedly.
        if failed_tools < 1 or (others <= settings.budget.floor and others < 1):
            ended.discard(key)
        if failed_tools < 1 and key not in alerted:
            title = f"Failed-tool traces{f' of {service}' if service else ''} are being thinned"
            detail = f"Only some traces with a failed tool call are judged, because {cause}. Rates allow for it."
            alert = Alert(key, "operational", title, detail, now, segments={"service": (service,)} if service else {})
            with database.write() as connection:
                start_alert(connection, settings, alert)
    for key in ended:
        with database.write() as connection:
            resolve_alert(connection, settings, key, now)


def unthinned_share(budget: Budget) -> float:
    """Returns how much of the cap a day's traffic can take before any of it is thinned."""
    return usable_share(budget, "cheap") - _MARGIN


def fit_to_cap(
    budget: Budget, cap: float, spent: float, loads: Mapping[str, ServiceLoad], backlog: UnjudgedWork
) -> dict[str, Thinning]:
    """`cap`, `spent` and the costs are all in dollars, or all in calls of unknown price.

    Spending is not recorded by service, so it is attributed by each one's number of samples and their recent cost.
    """
    shares, counts = shares_by_service(budget), {name: load.sampled or _NONE_YET for name, load in loads.items()}
    owed = fmean(
        [backlog.new * load.costs.job + backlog.escalated * load.costs.escalation for load in loads.values()],
        list(counts.values()),
    )
    usable, margin = cap * usable_share(budget, "cheap") * (1 + _PAST_MIDNIGHT_SECONDS / DAY), cap * _MARGIN
    left = usable - spent - owed
    parts = {name: counts[name] * load.costs.others for name, load in loads.items()}
    wanted = {
        name: (coming.failed_tools * costs.failed_tools, coming.others * costs.others)
        for name, (costs, coming, _) in loads.items()
    }
    used = {name: (spent + owed) * part / (sum(parts.values()) or 1) for name, part in parts.items()}
    unused = {name: shares[name] * (usable - margin) - used[name] for name in loads}
    needs = {
        name: ServiceNeed(shares[name], used[name], cost * budget.floor, max(cost, min(cost * _HEADROOM, unused[name])))
        for name, cost in zip(wanted, map(sum, wanted.values()), strict=True)
    }
    given = divide(left - margin, needs)

    def affordable(money: float, cost: float) -> float:
        if money >= cost - _ROUNDING * cap:
            return 1.0
        return max(money / cost, budget.floor) if money > 0 else budget.floor

    def of_service(name: str) -> Thinning:
        costs, (failed_tools, others) = loads[name].costs, wanted[name]
        if not (costs.failed_tools or costs.others):
            return Thinning()
        money = left - sum(each for other, each in given.items() if other != name)
        # A service that stays within its share may use the margin, so another's flood does not reach it.
        kept = 0 if failed_tools + others <= unused[name] else margin
        return Thinning(
            affordable(money - kept * (1 - shares[name]) - others * budget.floor, failed_tools),
            affordable(money - kept - failed_tools, others),
        )

    return {name: of_service(name) for name in loads}


def fit_to_backlog(fullness: float, floor: float) -> Thinning:
    """Other traces are thinned as the backlog goes from 100% to 125% full, and failed-tool traces up to 150%."""
    failed_tools, others = (min(max((end - fullness) * 4, floor), 1.0) for end in (1.5, 1.25))
    return Thinning(failed_tools, others)


def _renew_forecast(database: Database, settings: Settings, now: float) -> BudgetForecast:
    services = list(settings.budget.service_shares)
    with database.read() as connection:
        costs = costs_by_service(connection, settings.judges, now, services)
        history = demand.since(connection, now - (HISTORY_DAYS + 1) * DAY, services)
    until = midnight_before(now) + DAY + _PAST_MIDNIGHT_SECONDS

    def coming(slots: Mapping[int, Demand]) -> Demand:
        return Demand(
            *(expected_traffic({at: seen[kind] for at, seen in slots.items()}, now, until) for kind in range(2))
        )

    forecast = BudgetForecast(
        now, {name: ServiceForecast(costs[name], coming(slots)) for name, slots in history.items()}
    )
    with database.write() as connection:
        state.put(connection, _FORECAST_KEY, _FORECAST_JSON.dump_python(forecast, mode="json"))
    return forecast
