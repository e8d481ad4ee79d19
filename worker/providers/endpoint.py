"""Makes one process's calls to one judge, and finds out whether a failure is the prompt's fault or the judge's."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from judgecore.batching import Batcher
from judgecore.errors import DatabaseUnavailable
from judgecore.prompt import JudgePaused, JudgeUnavailable, Reply
from judgecore.retry import backoff_seconds
from worker.budget.reservations import reply_or_failure
from worker.providers.admission.circuit_breaker import PAUSE_SECONDS
from worker.providers.admission.concurrency import AdaptiveConcurrency
from worker.providers.admission.control import Admission, CallRequest, CallResult, Permit, Wait
from worker.providers.admission.reply_cache import is_worth_keeping
from worker.providers.identity import identify
from worker.providers.responses import ErrorKind, Failure

if TYPE_CHECKING:
    from worker.providers.base import ProviderBase

# A call waits this long for its turn. Then its job goes back to the queue and makes room for others.
MAX_WAIT_SECONDS = 10
FAILURES_BEFORE_SUSPICION = 3
CONTROL_TEXT = "This is a test of the connection, and there is nothing to judge. Reply as briefly as you can."
_MOST_REMEMBERED = 10_000


@dataclass
class _LatestControl:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ended_at: float = 0.0
    failure: Failure | None = None


class JudgeEndpoint:
    def __init__(
        self, api: "ProviderBase", admission: Batcher[CallRequest | CallResult, Admission | None], concurrency: int
    ) -> None:
        self.api = api
        self.identity = identify(api.judge)
        self._admission = admission
        self._concurrency = AdaptiveConcurrency(concurrency, api.judge.timeout_seconds)
        self._failures: Counter[str] = Counter()
        self._controls: dict[str, _LatestControl] = defaultdict(_LatestControl)

    async def ask(self, request: CallRequest) -> Reply:
        try:
            await self._concurrency.acquire(MAX_WAIT_SECONDS)
        except TimeoutError:
            raise JudgeUnavailable(f"The judge {self.identity.name} is busy with earlier calls.", 1) from None
        try:
            return await self._ask(request)
        finally:
            self._concurrency.release()

    async def _ask(self, request: CallRequest, was_rejected: bool = False) -> Reply:
        permit = await self._admit(request)
        if isinstance(permit, Reply):
            return permit
        result = await self._call(request, permit)
        if isinstance(result, Reply):
            return result
        if result.kind is not ErrorKind.REJECTED:
            raise await self._diagnose(request, permit, result)
        if not was_rejected:
            if control := await self._control(request):
                raise self._unavailable(control)
            # The error may have been transient, or the control call may have found options that the server accepts.
            if result.status != 403:
                return await self._ask(request, was_rejected=True)
        return Reply(error=f"rejected: the provider {result.detail}")

    async def _admit(self, request: CallRequest) -> Permit | Reply:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while True:
            try:
                decision = await self._admission.submit(request)
            except DatabaseUnavailable as error:
                raise JudgeUnavailable(str(error), 5) from None
            if isinstance(decision, Wait):
                if time.monotonic() + decision.seconds > deadline:
                    raise JudgeUnavailable(decision.reason, decision.seconds)
                await asyncio.sleep(decision.seconds)
            elif isinstance(decision, JudgeUnavailable):
                raise decision
            elif decision:
                return decision

    async def _call(self, request: CallRequest, permit: Permit) -> Reply | Failure:
        started_at = time.monotonic()
        outcome = await (self.api.negotiate_options if request.control else self.api.call)(request.prompt)
        self._concurrency.note(outcome, started_at, time.monotonic())
        if request.control and isinstance(outcome, Failure) and outcome.kind is ErrorKind.REJECTED:
            outcome = replace(
                outcome, kind=ErrorKind.UNAUTHORIZED, detail=f"rejects every request. It {outcome.detail}"
            )
        result = reply_or_failure(request.judge, permit.reservation, outcome)
        keep = result if isinstance(result, Reply) and is_worth_keeping(request.prompt, result) else None
        # If the database is down, the reservation stays held. That is better than dropping a reply that is paid for.
        with suppress(DatabaseUnavailable):
            await self._admission.submit(CallResult(request, permit, outcome, keep))
        return result

    async def _diagnose(self, request: CallRequest, permit: Permit, failure: Failure) -> JudgeUnavailable:
        if failure.kind is not ErrorKind.UNAVAILABLE or not (failure.status or failure.maybe_billed):
            return self._unavailable(failure)
        failures = self._count_failure(request)
        keeps_failing = failures >= FAILURES_BEFORE_SUSPICION
        # A probe may carry the very prompt that crashes the server, which must not keep the circuit breaker open.
        judge_answers = (keeps_failing or permit.probe) and not await self._control(request)
        return self._unavailable(failure, failures, suspect=keeps_failing and judge_answers)

    async def _control(self, request: CallRequest) -> Failure | None:
        """Makes a control call: the same rubric with no trace. If that fails too, the trace was not at fault.

        Calls that fail together share one control call.
        """
        control, asked_at = self._controls[request.prompt.system], time.monotonic()
        async with control.lock:
            if control.ended_at < asked_at:
                prompt = replace(request.prompt, user=CONTROL_TEXT)
                request = replace(request, prompt=prompt, digest=None, batch=False, control=True)
                permit = await self._admit(request)
                result = await self._call(request, permit) if isinstance(permit, Permit) else permit
                control.failure = result if isinstance(result, Failure) else None
                control.ended_at = time.monotonic()
            return control.failure

    def _count_failure(self, request: CallRequest) -> int:
        if len(self._failures) >= _MOST_REMEMBERED:
            self._failures.clear()
        digest = request.digest or self.identity.digest(request.prompt)
        self._failures[digest] += 1
        return self._failures[digest]

    def _unavailable(self, failure: Failure, failures: int = 1, suspect: bool = False) -> JudgeUnavailable:
        reason = f"The judge {self.identity.name} {failure.detail}"
        if failure.kind is ErrorKind.UNAUTHORIZED:
            return JudgePaused(reason, PAUSE_SECONDS)
        return JudgeUnavailable(reason, failure.retry_after or backoff_seconds(failures, 1, 20), suspect)
