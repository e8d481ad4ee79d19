"""Divides the rest of the day's money between services by their shares, and lends out what one does not need."""

from collections.abc import Mapping
from typing import NamedTuple

from judgecore.settings.budget import Budget
from judgecore.store.ingest.counts.demand import REST

# When the shares add up to the whole, other services count with this one, and so get only what nobody else needs.
_LEAST_SHARE = 1e-6
_BISECTIONS = 80


class ServiceNeed(NamedTuple):
    """What a service has `used` today, and the least and the most that it needs for the rest of the day."""

    share: float
    used: float
    least: float
    most: float


def shares_by_service(budget: Budget) -> dict[str, float]:
    return {**budget.service_shares, REST: max(1 - sum(budget.service_shares.values()), _LEAST_SHARE)}


def divide(money: float, needs: Mapping[str, ServiceNeed]) -> dict[str, float]:
    """Weighted max-min fairness: a service's total for the day is a common multiple of its share, or all it needs."""

    def at(multiple: float) -> dict[str, float]:
        return {
            name: min(max(multiple * each.share - each.used, each.least), each.most) for name, each in needs.items()
        }

    low, high = 0.0, max((each.used + each.most) / each.share for each in needs.values())
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(at(middle).values()) <= money else (low, middle)
    return at(low)
