"""Runs many jobs at once on one event loop. Each is committed as it ends, so a slow call holds up no other."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress

from judgecore.batching import Batcher
from judgecore.chunks import chunks
from judgecore.errors import DatabaseUnavailable
from judgecore.logs import Occasionally
from judgecore.prompt import AwaitingBatch, JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import jobs, samples, verdicts
from judgecore.store.database import Database
from judgecore.store.jobs import Job
from judgecore.trace import Sample
from rubrics.rubric import Rubric
from worker.cascade import Cascade
from worker.providers.desk import Providers
from worker.settle import Outcome, settle

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
# A try is an attempt that the trace itself may have spoiled: a dead worker, a fault of ours, a suspect prompt.
MAX_TRIES = 5
_DRAIN_SECONDS = 20
_LONGEST_WAIT_SECONDS = 300
# Jobs claimed ahead, so that the next is at hand when one ends, wherever the broker sends the next message.
_MOST_SPARE_JOBS = 512


class Runner:
    """`on_stop` hears of each job as it leaves this runner, with what stood in its way, if anything."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        cascades: Mapping[str, Cascade],
        on_stop: Callable[[Job, Exception | None], None] | None,
    ) -> None:
        self.owner = uuid.uuid4().hex
        self.capacity = settings.judges.concurrency + min(settings.judges.concurrency, _MOST_SPARE_JOBS)
        self._turns = asyncio.Semaphore(settings.judges.concurrency)
        self._database = database
        self._settings = settings
        self._cascades = cascades
        self._rubrics = {name: cascade.rubric for name, cascade in cascades.items()}
        self._on_stop = on_stop
        self._running: dict[int, asyncio.Task[None]] = {}
        self._reserved = 0
        self._draining = False
        self._settler = Batcher(self._settle, pause=0.05)
        self._complaint = Occasionally(log)

    @property
    def room(self) -> int:
        return 0 if self._draining else self.capacity - len(self._running) - self._reserved

    async def take(self, ids: Collection[int]) -> None:
        """Starts those of the jobs that are free and that there is room for, and hands back the rest."""
        room = max(min(self.room, len(ids)), 0)
        self._reserved += room
        try:
            claimed = await asyncio.to_thread(self._claim, list(ids), room)
        finally:
            self._reserved -= room
        for job, sample in claimed:
            if job.id not in self._running and not self._draining:
                self._running[job.id] = asyncio.create_task(self._run(job, sample))

    async def wait(self, seconds: float | None = None) -> None:
        """Until nothing is running."""
        if self._running:
            await asyncio.wait(self._running.values(), timeout=seconds)

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            try:
                await asyncio.to_thread(self._renew, list(self._running))
            except Exception as error:
                self._complaint.warning(f"Could not renew leases. {error}", not isinstance(error, DatabaseUnavailable))

    async def drain(self, seconds: float) -> None:
        """Lets calls that are being paid for finish, then frees whatever is left for other workers."""
        self._draining = True
        await self.wait(seconds)
        for task in self._running.values():
            task.cancel()
        await self.wait()
        with suppress(DatabaseUnavailable), self._database.write() as connection:
            jobs.release_all(connection, self.owner, time.time())

    def _claim(self, ids: list[int], room: int) -> list[tuple[Job, Sample | None]]:
        now = time.time()
        with self._database.write() as connection:
            claimed = jobs.claim(connection, ids[:room], self._rubrics, self.owner, now, now + LEASE_SECONDS)
            if ids[room:]:
                jobs.hand_back(connection, ids[room:], now)
        with self._database.read() as connection:
            found = samples.get(connection, {job.trace_id for job in claimed})
        return [(job, found.get(job.trace_id)) for job in claimed]

    def _renew(self, ids: list[int]) -> None:
        for chunk in chunks(ids):
            with self._database.write() as connection:
                jobs.renew(connection, chunk, self.owner, time.time() + LEASE_SECONDS)
        for cascade in self._cascades.values():
            cascade.refresh()

    async def _run(self, job: Job, sample: Sample | None) -> None:
        trouble: Exception | None = None
        try:
            try:
                async with self._turns:
                    if self._draining:
                        return
                    outcome = await self._judge(job, sample)
            except Exception as error:
                trouble, outcome = error, Outcome(self._deferred(job, error))
            await self._commit(outcome)
            if self._on_stop:
                self._on_stop(outcome.job, trouble)
        except Exception:
            # The lease runs out, which counts as a try.
            self._complaint.warning(f"Could not store the outcome for trace {job.trace_id}.", with_traceback=True)
        finally:
            del self._running[job.id]

    async def _judge(self, job: Job, sample: Sample | None) -> Outcome:
        cascade = self._cascades[job.rubric]
        done = job._replace(state="done")
        verdict = job.escalated
        if verdict and verdict.rubric_version != cascade.rubric.version:
            await asyncio.to_thread(self._withdraw_pending, job)
            verdict = None
        if sample is None or (not sample.trace.flaw and cascade.rubric.skips(sample.trace.transcript, sample.segments)):
            return Outcome(done)
        if job.tries > MAX_TRIES:
            cause = job.error or "the worker stopped each time"
            verdict = cascade.unscored(sample, f"set_aside: judging failed {MAX_TRIES} times; {cause}", verdict)
            return Outcome(job._replace(state="set_aside", due_at=None, error=cause), verdict)
        if verdict is None:
            verdict = await cascade.first(sample, job.batch)
            if verdict.status != "pending":
                return Outcome(done, verdict)
            if not await self._commit(Outcome(job._replace(escalated=verdict), verdict)):
                return Outcome(done)
        return Outcome(done, await cascade.strong(sample, verdict, job.batch))

    def _deferred(self, job: Job, error: Exception) -> Job:
        now = time.time()
        if isinstance(error, JudgeUnavailable):
            reason, wait, is_try = str(error), error.retry_after, error.suspect
        elif isinstance(error, DatabaseUnavailable):
            reason, wait, is_try = str(error), 1.0, False
        else:
            reason, wait, is_try = f"judging raised {type(error).__name__}", 1.0, True
            self._complaint.warning(f"Trace {job.trace_id}: {reason}.", with_traceback=True)
        if not is_try and not isinstance(error, AwaitingBatch):
            # The longer an outage lasts, the less often its growing backlog is picked up only to be put down.
            wait = max(wait, min((now - job.created_at) / 10, _LONGEST_WAIT_SECONDS))
        return job._replace(state="waiting", due_at=now + wait, tries=job.tries - (not is_try), error=reason)

    def _withdraw_pending(self, job: Job) -> None:
        with self._database.write() as connection:
            verdicts.withdraw(connection, verdicts.Filter([job.trace_id], job.rubric, status="pending"))

    async def _commit(self, outcome: Outcome) -> bool:
        """Returns whether the job was still ours. An answer that is paid for waits for the database to return."""
        while True:
            try:
                return await self._settler.submit(outcome)
            except DatabaseUnavailable as error:
                self._complaint.warning(f"Keeping verdicts in memory. {error}")
                await asyncio.sleep(1)

    def _settle(self, outcomes: list[Outcome]) -> list[bool]:
        with self._database.write() as connection:
            held = settle(connection, self._settings, self.owner, outcomes, time.time())
        return [job.id in held for job, _ in outcomes]


@asynccontextmanager
async def running(
    database: Database,
    settings: Settings,
    rubrics: Mapping[str, Rubric],
    on_stop: Callable[[Job, Exception | None], None] | None = None,
) -> AsyncIterator[Runner]:
    async with Providers(settings, database) as providers:
        cascades = {name: Cascade(database, settings, rubric, providers) for name, rubric in rubrics.items()}
        runner = Runner(database, settings, cascades, on_stop)
        leases = asyncio.create_task(runner.keep_leases())
        try:
            yield runner
        finally:
            await runner.drain(_DRAIN_SECONDS)
            leases.cancel()
