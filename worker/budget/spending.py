"""Reports what judging has cost and which judges are unavailable, and deletes old records of spending."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.ingest.counts import demand
from judgecore.store.providers import batches, circuit_breakers, replies, spend
from judgecore.store.providers.spend import SpendTotals, midnight_before
from judgecore.times import DAY
from worker.budget.forecast import HISTORY_DAYS
from worker.budget.prices import price_schedule
from worker.providers.admission.circuit_breaker import CircuitBreaker

_SPEND_DAYS = 400
_QUEUE_DAYS = 3
# For as long as the providers keep results, a batch that is paid for is worth collecting.
_BATCH_RESULT_DAYS = 29
_EXPIRED_AT_ONCE = 5000


@dataclass(frozen=True, slots=True)
class Spending:
    """`usd` is what answered calls cost. `held_usd` is set aside for calls in flight, and for those cut off.

    `strong_alone_usd` is None when there is no strong judge, no price for it, or no call to compare.
    """

    by_model: dict[tuple[str, str], SpendTotals]
    usd: float
    held_usd: float
    strong_alone_usd: float | None
    calls: int
    unpriced_calls: int
    reused_calls: int

    def record(self) -> dict[str, Any]:
        return {
            "spend_usd": self.usd,
            "held_usd": self.held_usd,
            "strong_alone_usd": self.strong_alone_usd,
            "calls": self.calls,
            "unpriced_calls": self.unpriced_calls,
            "reused_calls": self.reused_calls,
        }


def spending(database: Database, since: float, until: float) -> Spending:
    """Sums the calls made in the period, which is exact to ten minutes. `by_model` is keyed by tier and model."""
    with database.read() as connection:
        by_model = spend.between(connection, since, until)
    all_totals = by_model.values()
    return Spending(
        by_model,
        usd=round(sum(totals.usd for totals in all_totals), 9),
        held_usd=abs(round(sum(totals.held_usd for totals in all_totals), 9)),
        strong_alone_usd=round(sum(totals.strong_usd for totals in all_totals), 9) or None,
        calls=sum(totals.calls for totals in all_totals),
        unpriced_calls=sum(totals.unpriced_calls for totals in all_totals),
        reused_calls=sum(totals.reused_calls for totals in all_totals),
    )


def spending_today(database: Database, now: float) -> Spending:
    return spending(database, midnight_before(now), now)


def unpriced_notice(settings: Settings) -> str | None:
    """Says that the dollar cap does not hold, if the price of any judge is unknown."""
    names = dict.fromkeys(judge.name for judge in settings.judges.models if price_schedule(judge) is None)
    if not names:
        return None
    budget = settings.budget
    return (
        f"The dollar cap of ${budget.usd_per_day:g} a day does not hold for {', '.join(names)}: the price is unknown, "
        f"so these calls are left out of the spend, and are limited only to {budget.unpriced_calls_per_day:,} a day. "
        "Give each such judge a `price`."
    )


class JudgeProblem(NamedTuple):
    """A judge that is `paused` needs somebody to act. The others are down or rate-limited."""

    judge: str
    paused: bool
    detail: str


def judge_problems(database: Database, now: float) -> list[JudgeProblem]:
    with database.read() as connection:
        known = [CircuitBreaker(**state) for state in circuit_breakers.load(connection).values()]
    return [
        JudgeProblem(breaker.name, breaker.paused_at is not None, breaker.explanation)
        for breaker in known
        if breaker.is_open or breaker.throttled_until > now
    ]


def expire_spending(database: Database, now: float) -> None:
    """Deletes old stored replies, abandoned batch prompts, and old counts of demand and spend."""
    with database.write() as connection:
        batches.expire(connection, now - _QUEUE_DAYS * DAY, now - _BATCH_RESULT_DAYS * DAY)
        demand.expire(connection, now - (HISTORY_DAYS + 1) * DAY)
        spend.expire(connection, now - _SPEND_DAYS * DAY)
    deleted = _EXPIRED_AT_ONCE
    while deleted == _EXPIRED_AT_ONCE:
        with database.write() as connection:
            deleted = replies.expire(connection, now, _EXPIRED_AT_ONCE)
