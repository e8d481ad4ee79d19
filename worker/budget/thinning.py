"""Thins the sample to fit the day's budget and the bound on the backlog.

What is left of the day's money, less what the backlog will take, is spread over the traffic still expected today.
Traces with a failed tool call are served first. The cap itself is enforced apart from this, in reservations.py.
"""

from typing import NamedTuple

from pydantic import TypeAdapter

from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.store import alerts, state
from judgecore.store.database import Database
from judgecore.store.ingest import demand
from judgecore.store.ingest.demand import Demand, UnjudgedWork
from judgecore.store.providers import spend
from judgecore.store.providers.spend import midnight_before
from judgecore.thinning import Thinning
from judgecore.times import DAY
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.budget.forecast import HISTORY_DAYS, expected_traffic
from worker.budget.reservations import usable_share
from worker.budget.trace_costs import Costs, TraceCosts, recent_costs

_FORECAST_KEY = "budget_outlook"
_ALERT = "failed_tools_thinned"
# Other traces stop this far short of the money that failed-tool traces may use, which absorbs errors of forecast.
_MARGIN = 0.05
# The plan runs a little past midnight, or its last minutes would divide one tiny number by another.
_PAST_MIDNIGHT_SECONDS = 1200


class BudgetForecast(NamedTuple):
    """These inputs are slow to compute, so samplers share them through the database and renew them now and then."""

    made_at: float
    costs: TraceCosts
    coming: Demand

    def is_fresh(self, now: float) -> bool:
        seconds = 30 if self.costs.verdicts >= 100 else 1
        return 0 <= now - self.made_at < seconds and midnight_before(now) <= self.made_at


_FORECAST_JSON = TypeAdapter[BudgetForecast | None](BudgetForecast | None)


def current_thinning(database: Database, settings: Settings, now: float) -> Thinning:
    with database.read() as connection:
        forecast = _FORECAST_JSON.validate_python(state.get(connection, _FORECAST_KEY))
        day, backlog = spend.day_so_far(connection, now), demand.backlog(connection)
        alerted = alerts.open_with_key(connection, _ALERT) is not None
    if forecast is None or not forecast.is_fresh(now):
        forecast = _renew_forecast(database, settings, now)

    budget, costs, coming = settings.budget, forecast.costs, forecast.coming
    by_cause = {
        f"the cap of ${budget.usd_per_day:g} a day is too low for them. Raise `budget.usd_per_day`": fit_to_cap(
            budget, budget.usd_per_day, day.gone_usd, costs.usd, coming, backlog
        ),
        "too many calls go to a model of unknown price. Give the judge a `price`": fit_to_cap(
            budget, budget.unpriced_calls_per_day, day.unpriced_calls, costs.unpriced_calls, coming, backlog
        ),
        f"{sum(backlog):,} jobs are waiting, which is past `sampling.max_backlog`. See `tracejudge status`": (
            fit_to_backlog(sum(backlog) / settings.sampling.max_backlog, budget.floor)
        ),
    }
    cause = min(by_cause, key=lambda each: by_cause[each].failed_tools)
    thinning = Thinning(by_cause[cause].failed_tools, min(each.others for each in by_cause.values()))

    if thinning.failed_tools < 1 and not alerted:
        detail = f"Only some traces with a failed tool call are judged, because {cause}. Rates allow for it."
        with database.write() as connection:
            raise_alert(connection, settings, _ALERT, "Failed-tool traces are being thinned", detail, now)
    # The alert stays open until there is money to spare, so that it does not open and close repeatedly.
    elif alerted and thinning.failed_tools == 1 and (thinning.others > budget.floor or thinning.others == 1):
        with database.write() as connection:
            resolve_alert(connection, settings, _ALERT, now)
    return thinning


def unthinned_share(budget: Budget) -> float:
    """Returns how much of the cap a day's traffic can take before any of it is thinned."""
    return usable_share(budget, "cheap") - _MARGIN


def fit_to_cap(
    budget: Budget, cap: float, spent: float, costs: Costs, coming: Demand, backlog: UnjudgedWork
) -> Thinning:
    """`cap`, `spent` and `costs` are all in dollars, or all in calls of unknown price."""
    owed = backlog.new * costs.job + backlog.escalated * costs.escalation
    left = cap * usable_share(budget, "cheap") * (1 + _PAST_MIDNIGHT_SECONDS / DAY) - spent - owed
    failed_tools, others = coming.failed_tools * costs.failed_tools, coming.others * costs.others

    def affordable(money: float, wanted: float) -> float:
        if not (costs.failed_tools or costs.others) or money >= wanted:
            return 1.0
        return max(money / wanted, budget.floor) if money > 0 else budget.floor

    return Thinning(
        affordable(left - others * budget.floor, failed_tools), affordable(left - cap * _MARGIN - failed_tools, others)
    )


def fit_to_backlog(fullness: float, floor: float) -> Thinning:
    """Other traces are thinned as the backlog goes from 100% to 125% full, and failed-tool traces up to 150%."""
    return Thinning(*(min(max((end - fullness) * 4, floor), 1.0) for end in (1.5, 1.25)))


def _renew_forecast(database: Database, settings: Settings, now: float) -> BudgetForecast:
    with database.read() as connection:
        costs = recent_costs(connection, settings.judges, now)
        history = demand.since(connection, now - (HISTORY_DAYS + 1) * DAY)
    until = midnight_before(now) + DAY + _PAST_MIDNIGHT_SECONDS
    coming = Demand(
        *(expected_traffic({slot: seen[kind] for slot, seen in history.items()}, now, until) for kind in range(2))
    )
    forecast = BudgetForecast(now, costs, coming)
    with database.write() as connection:
        state.put(connection, _FORECAST_KEY, _FORECAST_JSON.dump_python(forecast, mode="json"))
    return forecast
