"""Records one judge's batches in the database: their budget reservations, results and retries."""

import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing

from sqlalchemy import Connection

from judgecore.prompt import Prompt, Reply
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store.database import Database
from judgecore.store.providers import batches, replies, spend
from judgecore.store.providers.batches import Batch
from judgecore.store.sql import hold_lock
from judgecore.times import DAY, HOUR
from worker.budget.reservations import BudgetReservations, Reservation, reply_or_failure
from worker.providers.admission.circuit_breaker_storage import CircuitBreakerStorage
from worker.providers.admission.reply_cache import is_worth_keeping, reuse_seconds
from worker.providers.identity import identify
from worker.providers.responses import CallOutcome, ErrorKind, Failure

# After this long, the process that was sending a batch has finished or died.
SENDING_SECONDS = 240
TRIES = 4
# These are far below either API's limits, because OpenAI also fails a batch when too many tokens are queued.
_MOST_PROMPTS = 2000
_MOST_BYTES = 4 << 20
_FIRST_RETRY_SECONDS = 600
_DIRECT_SECONDS = HOUR


def batch_wait(age: float) -> float:
    """Returns the time until the next poll. A batch may take a minute or a day, so polls become less frequent."""
    return min(max(age / 4, 2), 900)


class BatchRecords:
    def __init__(self, database: Database, settings: Settings, judge: JudgeModel, now: float) -> None:
        self._database, self._settings, self._judge, self._now = database, settings, judge, now
        self._identity = identify(judge)
        self._began = time.monotonic()

    def due(self) -> list[Batch]:
        with self._database.read() as connection:
            return batches.due(connection, self._identity.judge, self._now)

    def may_be_on_its_way(self, batch: Batch) -> bool:
        return self._now < batch.created_at + SENDING_SECONDS

    def remote_ids_of_others(self, batch: Batch) -> set[str | None]:
        with self._database.read() as connection:
            return batches.remote_ids_of_others(connection, batch.label)

    def open(self) -> tuple[Batch, dict[str, Prompt]] | None:
        """Records a batch of as many queued prompts as the budget allows."""
        # The time moves on during a long run, or late batches would count toward yesterday or look overdue.
        now = self._now + time.monotonic() - self._began
        prompts, reservations, size = {}, {}, 0
        with self._database.write() as connection:
            budget = BudgetReservations(connection, self._settings, now)
            with closing(batches.unsent(connection, self._identity.judge, self._now, _MOST_PROMPTS)) as unsent:
                for digest, tier, prompt in unsent:
                    wanted = budget.quote(self._judge, prompt, tier, batch=True)
                    if size > _MOST_BYTES or budget.over_cap_reason(wanted) or not budget.reserve(self._judge, wanted):
                        break
                    prompts[digest], reservations[digest] = prompt, tuple(wanted)
                    size += wanted.prompt_bytes
            if not prompts:
                return None
            batch = Batch(secrets.token_hex(8), self._identity.judge, now, now + batch_wait(0), None, reservations)
            batches.open_batch(connection, batch)
            budget.save()
        return batch, prompts

    def note_request(self, failure: Failure | None) -> None:
        """Records how a request ended, so that a batch API that keeps failing is reported as a stall."""
        cause = f"The batch API of the judge {self._identity.name} {failure.detail}" if failure else None
        with self._database.write() as connection:
            batches.note_failure(connection, self._identity.judge, cause, self._now)

    def schedule_poll(self, batch: Batch, remote_id: str | None) -> None:
        with self._database.write() as connection:
            batches.schedule_poll(
                connection, batch.label, remote_id, self._now + batch_wait(self._now - batch.created_at)
            )

    def close(self, batch: Batch, results: Mapping[str, CallOutcome], maybe_billed: bool = False) -> bool:
        """Stores the results and requeues the prompts without one. Returns False if another process did so first."""
        with self._database.write() as connection:
            budget = BudgetReservations(connection, self._settings, self._now)
            if not batches.close_batch(connection, batch.label):
                return False
            no_result = Failure(ErrorKind.UNAVAILABLE, "gave no result", maybe_billed=maybe_billed)
            for digest, reserved in batch.reservations.items():
                budget.settle(self._judge, Reservation(*reserved), results.get(digest, no_result))
            budget.save()
            self._store_results(connection, batch, results)
        return True

    def call_directly(self, batch: Batch) -> None:
        """Switches to direct calls for a while, since the server has no batch API or rejects this batch."""
        self.close(batch, {})
        self.note_request(None)
        with self._database.write() as connection:
            hold_lock(connection, spend.LOCK)
            breakers = CircuitBreakerStorage(connection, self._settings, self._now)
            breakers.get(self._identity).no_batches_until = self._now + _DIRECT_SECONDS
            breakers.save()
            batches.dequeue_unsent(connection, self._identity.judge)

    def _store_results(self, connection: Connection, batch: Batch, results: Mapping[str, CallOutcome]) -> None:
        """Prompts that were erased meanwhile are no longer queued, so nothing is stored about them."""
        answered = []
        given_up: list[str] = []
        again: dict[int, list[str]] = defaultdict(list)
        for queued in batches.queued(connection, batch.reservations.keys()).values():
            outcome = results.get(queued.digest)
            reply = outcome and reply_or_failure(self._judge, Reservation(*batch.reservations[queued.digest]), outcome)
            if not isinstance(reply, Reply):
                (given_up if outcome or queued.tries >= TRIES else again[queued.tries]).append(queued.digest)
                continue
            seconds = reuse_seconds(self._settings)
            if not (queued.prompt and is_worth_keeping(queued.prompt, reply)):
                seconds = min(seconds, DAY)
            answered.append(replies.Stored(queued.digest, queued.trace_id, self._now + seconds, True, reply))
        replies.put(connection, answered)
        batches.dequeue(connection, [stored.digest for stored in answered])
        batches.give_up(connection, given_up)
        for tries, digests in again.items():
            batches.send_again(connection, digests, self._now + _FIRST_RETRY_SECONDS * 3 ** (tries - 1))
