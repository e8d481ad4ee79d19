"""Admits a call after checking the reply cache, circuit breaker, daily cap and rate limit, and records its result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from judgecore.prompt import AwaitingBatch, JudgePaused, JudgeUnavailable, Prompt, Reply, estimate_tokens
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.providers import batches, replies, spend
from judgecore.times import DAY
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.budget.outage_cost import MOST_AT_RISK, Exposures
from worker.budget.reservations import BudgetReservations, Reservation
from worker.providers.admission.circuit_breaker_storage import CircuitBreakerStorage
from worker.providers.admission.reply_cache import reuse_seconds
from worker.providers.batch.records import batch_wait
from worker.providers.identity import Identity, identify
from worker.providers.responses import CallOutcome, ProviderReply

_CAP_SPENT = "budget_spent"
# Work that is paused by the daily cap is retried before midnight, so that a raised cap takes effect.
_LONGEST_WAIT_SECONDS = 900
_POLL_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class CallRequest:
    """`digest` is None for a call that is never cached. A `control` call is made even if the breaker is open."""

    judge: JudgeModel
    identity: Identity
    prompt: Prompt
    tier: str
    digest: str | None
    trace_id: str | None = None
    fresh: bool = False
    batch: bool = False
    control: bool = False


class Permit(NamedTuple):
    """Allows one call. A `probe` tests whether a judge is back. An `extra` call exceeds the bound in `outage_cost`."""

    reservation: Reservation
    issued_at: float
    probe: bool
    extra: bool


class Wait(NamedTuple):
    """Tells the caller to ask again in `seconds`, when the call can probably be made."""

    reason: str
    seconds: float


class CallResult(NamedTuple):
    """`keep` is the reply to put in the cache, or None if it must not be reused."""

    request: CallRequest
    permit: Permit
    outcome: CallOutcome
    keep: Reply | None


Admission = Permit | Reply | Wait | JudgeUnavailable


class AdmissionControl:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self._database = database
        self.configured_breakers = {identify(judge).breaker for judge in settings.judges.models}
        # These record what this process has done once and need not do again.
        self.reset_breakers: set[str] = set()
        self.answered_breakers: set[str] = set()
        self.cap_seen: list[float] = []

    def enter(self, entries: Sequence[CallRequest | CallResult]) -> list[Admission | None]:
        with self._database.write() as connection:
            transaction = _AdmissionTransaction(self, connection, time.time())
            transaction.finish([entry for entry in entries if isinstance(entry, CallResult)])
            decisions = iter(transaction.decide([entry for entry in entries if isinstance(entry, CallRequest)]))
            transaction.save()
        return [next(decisions) if isinstance(entry, CallRequest) else None for entry in entries]


class _AdmissionTransaction:
    def __init__(self, admission: AdmissionControl, connection: Connection, now: float) -> None:
        self._admission, self._connection, self._now = admission, connection, now
        self._budget = BudgetReservations(connection, admission.settings, now)
        self._breakers = CircuitBreakerStorage(connection, admission.settings, now)
        self._exposures = Exposures(connection, now)
        self._claims: list[replies.Stored] = []
        self._queue: list[batches.QueuedPrompt] = []
        self._queued_seconds: dict[str, float] = {}
        self._cap_spent: str | None = None

    def finish(self, results: Sequence[CallResult]) -> None:
        for request, permit, outcome, _ in results:
            self._settle(request, permit, outcome)
            self._breakers.get(request.identity).note(outcome, permit.issued_at, self._now)
            if isinstance(outcome, ProviderReply) and request.identity.breaker not in self._admission.answered_breakers:
                self._admission.answered_breakers.add(request.identity.breaker)
                self._breakers.forget_replaced(self._admission.configured_breakers)
        claimed = [(result.request.digest, result.keep) for result in results if result.request.digest]
        kept = [(digest, reply) for digest, reply in claimed if reply]
        replies.fill(self._connection, kept, self._now + reuse_seconds(self._admission.settings))
        replies.release(self._connection, [digest for digest, reply in claimed if not reply])

    def decide(self, requests: Sequence[CallRequest]) -> list[Admission]:
        stored = replies.get(self._connection, [each.digest for each in requests if each.digest], self._now)
        queued = batches.queued(self._connection, [each.digest for each in requests if each.digest and each.batch])
        return [
            self._reuse(request, stored.get(request.digest or ""))
            or self._queue_for_batch(request, queued.get(request.digest or ""))
            or self._admit(request)
            for request in requests
        ]

    def save(self) -> None:
        replies.put(self._connection, self._claims)
        batches.queue(self._connection, self._queue)
        self._budget.save()
        self._breakers.save()
        self._exposures.save()
        self._update_cap_alert()

    def _settle(self, request: CallRequest, permit: Permit, outcome: CallOutcome) -> None:
        reserved = permit.reservation
        share = self._budget.share_of_cap(reserved, self._budget.settle(request.judge, reserved, outcome))
        if request.control:
            return
        paid, cut_off = (share, 0.0) if isinstance(outcome, ProviderReply) else (0.0, share * outcome.maybe_billed)
        exposure, deadline = self._exposures[request.identity.breaker], _deadline(request.judge, permit.issued_at)
        exposure.end_call(self._budget.share_of_cap(reserved, reserved.usd), deadline, paid, cut_off)
        if permit.extra:
            exposure.end_extra_call(paid, cut_off, self._now)

    def _reuse(self, request: CallRequest, stored: replies.Stored | None) -> Reply | Wait | None:
        if stored is None:
            return None
        own = stored.trace_id == request.trace_id
        if stored.reply is None:
            # One worker at a time judges a trace, so a claim for the same trace was left by one that died.
            return None if own else Wait("Another worker is asking the same prompt.", 0.5)
        if stored.batch and request.batch and own:
            return stored.reply
        self._budget.note_reuse(request.judge, request.tier)
        return stored.reply.reused()

    def _queue_for_batch(self, request: CallRequest, queued: batches.QueuedPrompt | None) -> JudgeUnavailable | None:
        if not (request.batch and request.digest):
            return None
        if queued is None:
            if self._breakers.get(request.identity).no_batches_until > self._now:
                return None
            if paused := self._pause_if_over_cap(
                self._budget.quote(request.judge, request.prompt, request.tier, batch=True)
            ):
                return paused
            who = (request.trace_id, request.identity.judge, request.tier)
            queued = batches.QueuedPrompt(request.digest, *who, request.prompt, self._now, 0, self._now)
            self._queue.append(queued)
        if queued.prompt is None:
            return None
        wait = batch_wait(self._now - queued.created_at)
        return AwaitingBatch(f"Waiting for a batch of {request.identity.name}, which may take a day.", wait)

    def _admit(self, request: CallRequest) -> Admission:
        breaker, judge, now = self._breakers.get(request.identity), request.judge, self._now
        if request.identity.breaker not in self._admission.reset_breakers:
            # A process is often restarted because an operator has just fixed the key or the settings.
            self._admission.reset_breakers.add(request.identity.breaker)
            breaker.reset()
        if not request.control and (wait := breaker.open_for(now)):
            return (JudgeUnavailable if breaker.paused_at is None else JudgePaused)(breaker.explanation, wait)

        wanted = self._budget.quote(judge, request.prompt, request.tier)
        if paused := self._pause_if_over_cap(wanted, request.fresh):
            return paused
        share = _rate_limit_seconds(judge, wanted)
        if wait := breaker.busy_for(now):
            # Calls that must wait together get staggered times, so that they do not all return at once.
            ahead = self._queued_seconds.get(request.identity.breaker, 0.0)
            self._queued_seconds[request.identity.breaker] = ahead + share
            return Wait(f"The judge {breaker.name} is at its rate limit.", wait + ahead)
        exposure = self._exposures[request.identity.breaker]
        # A control call only follows a failed call, and must be able to tell why that one failed.
        at_risk = 0.0 if request.control else self._budget.share_of_cap(wanted, wanted.usd)
        if at_risk and (wait := exposure.wait(now)):
            reason = (
                f"The judge {breaker.name} is called one at a time, because calls that it has not answered hold "
                f"{MOST_AT_RISK:.0%} of the daily cap."
            )
            return Wait(reason, _POLL_SECONDS if exposure.in_flight else wait)
        if not self._budget.reserve(judge, wanted, request.fresh):
            return Wait("The rest of today's cap is reserved for calls in flight.", _POLL_SECONDS)

        extra = at_risk > 0 and exposure.start_call(at_risk, _deadline(judge, now), now)
        permit = Permit(wanted, now, breaker.is_open, extra)
        breaker.record_start(now, share)
        if request.digest:
            self._claims.append(replies.Stored(request.digest, request.trace_id, _deadline(judge, now)))
        return permit

    def _pause_if_over_cap(self, wanted: Reservation, fresh: bool = False) -> JudgePaused | None:
        if not (reason := self._budget.over_cap_reason(wanted, fresh)):
            return None
        self._cap_spent = reason
        return JudgePaused(reason, min(spend.midnight_before(self._now) + DAY - self._now, _LONGEST_WAIT_SECONDS))

    def _update_cap_alert(self) -> None:
        """Alerts once a day at most, since near the cap small calls still fit while large ones are refused."""
        settings, budget = self._admission.settings, self._admission.settings.budget
        cap = [spend.midnight_before(self._now), budget.usd_per_day, budget.unpriced_calls_per_day]
        if self._admission.cap_seen != cap and state.get(self._connection, _CAP_SPENT) != cap:
            resolve_alert(self._connection, settings, _CAP_SPENT, self._now)
        self._admission.cap_seen = cap
        if self._cap_spent:
            state.put(self._connection, _CAP_SPENT, cap)
            raise_alert(self._connection, settings, _CAP_SPENT, "The daily cap is spent", self._cap_spent, self._now)


def _deadline(judge: JudgeModel, issued_at: float) -> float:
    """Returns the time by which a call's result is recorded, unless its worker has died."""
    return issued_at + judge.timeout_seconds + 10


def _rate_limit_seconds(judge: JudgeModel, wanted: Reservation) -> float:
    """Returns the time that the judge's limits on requests and tokens per minute allot to this call."""
    tokens = estimate_tokens(wanted.prompt_bytes)
    by_requests = 60 / judge.requests_per_minute if judge.requests_per_minute else 0
    return max(by_requests, 60 * tokens / judge.tokens_per_minute if judge.tokens_per_minute else 0)
