"""Enforces the daily cap (the spend limit): reserves a call's highest possible cost, then settles its real cost."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.prompt import Prompt, Reply, estimate_tokens
from judgecore.settings import Settings
from judgecore.settings.budget import Budget
from judgecore.settings.judges import JudgeModel
from judgecore.store.ingest.counts.demand import slot_of
from judgecore.store.providers import spend
from judgecore.store.providers.spend import SpendKey, SpendTotals
from judgecore.store.sql import hold_lock
from rubrics.prompt.truncation import byte_size
from worker.budget.prices import TYPICAL_OUTPUT_TOKENS, PriceSchedule, price_schedule, prompt_bytes
from worker.providers.prompt_cache import split_prompt
from worker.providers.responses import CallOutcome, ErrorKind, Failure, ProviderReply, Usage

# A batch holds its reservation for hours, so batches may reserve only this share of the remaining budget.
_BATCH_SHARE = 0.5


class Reservation(NamedTuple):
    """`usd` is None when the price is unknown, and one of the day's unpriced calls is taken instead."""

    slot: int
    tier: str
    batch: bool
    usd: float | None
    prompt_bytes: int


def usable_share(budget: Budget, tier: str, fresh: bool = False) -> float:
    """Returns the share of the daily cap that a call may use. The rest is kept for escalation and the control set."""
    if fresh:
        return 1.0
    return 1 - budget.regression_share - (0 if tier == "strong" else budget.escalation_share)


class BudgetReservations:
    """Lives for one transaction, during which no other process can reserve. `save` writes the changes."""

    def __init__(self, connection: Connection, settings: Settings, now: float) -> None:
        hold_lock(connection, spend.LOCK)
        self._connection, self._settings, self._now = connection, settings, now
        self._day = spend.day_so_far(connection, now)
        self._changes: dict[SpendKey, SpendTotals] = defaultdict(SpendTotals)
        self._prices_by_judge: dict[int, PriceSchedule | None] = {}

    def quote(self, judge: JudgeModel, prompt: Prompt, tier: str, batch: bool = False) -> Reservation:
        size, prices = prompt_bytes(prompt), self._prices(judge)
        may_cache_for_an_hour = prices and prices.has_hourly_cache and not batch
        hourly = sum(map(byte_size, split_prompt(prompt)[:-1])) if may_cache_for_an_hour else 0
        most = prices.most(size, judge.max_output_tokens, batch, hourly) if prices else None
        return Reservation(slot_of(self._now), tier, batch, most, size)

    def over_cap_reason(self, wanted: Reservation, fresh: bool = False) -> str | None:
        """Returns why the call cannot be made today, however the calls in flight end, or None if it fits the cap."""
        budget = self._settings.budget
        share = usable_share(budget, wanted.tier, fresh)
        if wanted.usd is None and self._day.unpriced_calls >= budget.unpriced_calls_per_day * share:
            return (
                f"Today's {budget.unpriced_calls_per_day:,} calls to models of unknown price are used up. Judging goes "
                "on at midnight UTC, or once you give the judge a `price` or raise `budget.unpriced_calls_per_day`."
            )
        if wanted.usd and self._day.gone_usd + wanted.usd > budget.usd_per_day * share:
            return (
                f"Today's cap of ${budget.usd_per_day:g} has no room for a call that may cost ${wanted.usd:.2g}: "
                f"${self._day.gone_usd:.4g} is spent and {1 - share:.0%} is set aside. "
                "Judging goes on at midnight UTC, or once you raise `budget.usd_per_day`."
            )
        return None

    def reserve(self, judge: JudgeModel, wanted: Reservation, fresh: bool = False) -> bool:
        """Returns False while calls in flight have reserved the rest of the budget. Check `over_cap_reason` first."""
        budget = self._settings.budget
        left = budget.usd_per_day * usable_share(budget, wanted.tier, fresh) - self._day.gone_usd
        if wanted.batch:
            left *= _BATCH_SHARE
        if wanted.usd and self._day.held_usd > 1e-9 and self._day.held_usd + wanted.usd > left:
            return False
        self._record(judge, wanted, held=wanted.usd or 0, unpriced=wanted.usd is None)
        return True

    def settle(self, judge: JudgeModel, reserved: Reservation, outcome: CallOutcome) -> float:
        """Returns the dollars that the call cost, or that stay held because it may have been billed."""
        if isinstance(outcome, Failure):
            return self._settle_failure(judge, reserved, outcome)
        usage, prices = _usage(outcome, reserved), self._prices(judge)
        cost = prices.cost(usage, reserved.batch) if prices else 0
        totals = self._record(judge, reserved, held=-(reserved.usd or 0), usd=cost)
        totals.calls += 1
        totals.input_tokens += usage.input
        totals.output_tokens += usage.output
        judges = self._settings.judges
        if reserved.tier == "cheap" and judges.strong and (strong := self._prices(judges.strong[0])):
            totals.strong_usd += strong.cost(usage) / judges.panel.get("cheap", 1)
        return cost

    def share_of_cap(self, reserved: Reservation, usd: float | None) -> float:
        """A call of unknown price counts as one of the day's unpriced calls, whatever `usd` is."""
        budget = self._settings.budget
        return 1 / budget.unpriced_calls_per_day if reserved.usd is None else (usd or 0) / budget.usd_per_day

    def note_reuse(self, judge: JudgeModel, tier: str) -> None:
        self._changes[SpendKey(slot_of(self._now), tier, judge.model, False)].reused_calls += 1

    def save(self) -> None:
        spend.add(self._connection, self._changes)

    def _settle_failure(self, judge: JudgeModel, reserved: Reservation, failure: Failure) -> float:
        if not failure.maybe_billed:
            self._record(judge, reserved, held=-(reserved.usd or 0), unpriced=-(reserved.usd is None))
            return 0
        # A call that outlasts the timeout has probably been writing all that time.
        output = judge.max_output_tokens if failure.timed_out else min(judge.max_output_tokens, TYPICAL_OUTPUT_TOKENS)
        prices = self._prices(judge)
        likely = prices.cost(Usage(estimate_tokens(reserved.prompt_bytes), output), reserved.batch) if prices else 0
        self._record(judge, reserved, held=likely - (reserved.usd or 0))
        return likely

    def _record(
        self, judge: JudgeModel, reserved: Reservation, held: float, usd: float = 0, unpriced: int = 0
    ) -> SpendTotals:
        totals = self._changes[SpendKey(reserved.slot, reserved.tier, judge.model, reserved.batch)]
        totals.held_usd += held
        totals.usd += usd
        totals.unpriced_calls += unpriced
        if reserved.slot >= spend.midnight_before(self._now):
            self._day.held_usd += held
            self._day.gone_usd += usd
            self._day.unpriced_calls += unpriced
        return totals

    def _prices(self, judge: JudgeModel) -> PriceSchedule | None:
        if id(judge) not in self._prices_by_judge:
            self._prices_by_judge[id(judge)] = price_schedule(judge)
        return self._prices_by_judge[id(judge)]


def reply_or_failure(judge: JudgeModel, reserved: Reservation, outcome: CallOutcome) -> Reply | Failure:
    """Returns the reply with its cost, an error reply for an invalid prompt, or a failure that can be retried."""
    if isinstance(outcome, Failure):
        return Reply(error=outcome.detail) if outcome.kind is ErrorKind.INVALID_PROMPT else outcome
    usage, prices = _usage(outcome, reserved), price_schedule(judge)
    cost = prices.cost(usage, reserved.batch) if prices else None
    return Reply(outcome.text, outcome.error, usage.input, usage.output, cost)


def _usage(answer: ProviderReply, reserved: Reservation) -> Usage:
    """A server that counts no tokens is charged by the length of the text."""
    sizes = (reserved.prompt_bytes, len(answer.text.encode()))
    return answer.usage or Usage(*map(estimate_tokens, sizes))
