"""Runs many jobs at once on one event loop. Each is committed as it ends, so a slow call holds up no other."""

import asyncio
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress

from judgecore.batching import Batcher
from judgecore.chunks import chunks
from judgecore.errors import DatabaseUnavailable
from judgecore.logs import ThrottledLog
from judgecore.prompt import AwaitingBatch, JudgeUnavailable
from judgecore.settings import Settings
from judgecore.settings.judges import Judges
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.queues import jobs
from judgecore.store.queues.jobs import Job, JobQueue
from judgecore.store.verdicts import verdicts
from judgecore.store.verdicts.search_index.search_words import exchange_words
from judgecore.trace import Sample
from rubrics.checks.process import HELPERS_A_CHECK
from rubrics.rubric import Rubric
from worker.judging.retry import Outage
from worker.judging.sample_judge import SampleJudge, is_skipped
from worker.providers.client import ProviderClient
from worker.queue.job_limits import JobLimiter
from worker.queue.job_results import JobResult, store_job_results

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
# Only failures that the trace itself may have caused count as tries: a dead worker, a bug, or a suspect prompt.
MAX_TRIES = 5
_DRAIN_SECONDS = 20
# Jobs are claimed ahead, so that a worker need not wait for the broker when one ends.
_MOST_SPARE_JOBS = 512
# Transcripts are loaded only while they are judged, and then take several times their stored size.
_MOST_BYTES_FOR_MODELS = 32 * 2**20
_MOST_BYTES_FOR_CHECKS = 8 * 2**20


class Runner:
    """Takes jobs from `queues`, and holds up to `capacity` of each.

    `on_stop` is called for each job that leaves this runner, with the error that deferred it, if any.
    """

    def __init__(
        self,
        database: Database,
        settings: Settings,
        cascades: Mapping[str, SampleJudge],
        queues: Collection[JobQueue],
        on_stop: Callable[[Job, Exception | None], None] | None,
    ) -> None:
        self.owner = uuid.uuid4().hex
        self.capacity = settings.judges.concurrency + min(settings.judges.concurrency, _MOST_SPARE_JOBS)
        self.queues = queues
        checks = [queue for queue in queues if cascades[queue.rubric].rubric.check]
        models = [queue for queue in queues if queue not in checks]
        self._check_limiter = JobLimiter(checks, HELPERS_A_CHECK, _MOST_BYTES_FOR_CHECKS, slow_seconds=1)
        self._model_limiter = JobLimiter(models, settings.judges.concurrency, _MOST_BYTES_FOR_MODELS, slow_seconds=10)
        self._database = database
        self._settings = settings
        self._cascades = cascades
        self._rubrics = {name: cascade.rubric for name, cascade in cascades.items()}
        self._on_stop = on_stop
        self._running: dict[int, asyncio.Task[None]] = {}
        self._held: Counter[JobQueue] = Counter()
        self._outages: dict[JobQueue, Outage] = defaultdict(Outage)
        self._claiming = asyncio.Lock()
        self._draining = False
        self._loader = Batcher(self._load)
        self._result_writer = Batcher(self._store_results, pause=0.05)
        self._throttled_log = ThrottledLog(log)

    @property
    def room(self) -> int:
        """Returns how many more jobs the fullest queue can hold."""
        return min(map(self._room_in, self.queues))

    async def take(self, ids: Collection[int]) -> None:
        """Starts those of the jobs that are free and that there is room for, and hands back the rest."""
        async with self._claiming:
            room = Counter({queue: self._room_in(queue) for queue in self.queues})
            for job, size in await asyncio.to_thread(self._claim, ids, room):
                if job.id not in self._running and not self._draining:
                    self._held[job.queue] += 1
                    self._running[job.id] = asyncio.create_task(self._run(job, size))

    async def wait(self, seconds: float | None = None) -> None:
        """Waits until no job is running."""
        if self._running:
            await asyncio.wait(self._running.values(), timeout=seconds)

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            try:
                await asyncio.to_thread(self._renew, list(self._running))
            except Exception as error:
                self._throttled_log.warning(
                    f"Could not renew leases. {error}", not isinstance(error, DatabaseUnavailable)
                )

    async def drain(self, seconds: float) -> None:
        """Lets calls that are being paid for finish, then frees whatever is left for other workers."""
        self._draining = True
        await self.wait(seconds)
        for task in self._running.values():
            task.cancel()
        await self.wait()
        with suppress(DatabaseUnavailable), self._database.write() as connection:
            jobs.release_all(connection, self.owner, time.time())

    def _room_in(self, queue: JobQueue) -> int:
        return 0 if self._draining else self.capacity - self._held[queue]

    def _claim(self, ids: Collection[int], room: Counter[JobQueue]) -> list[tuple[Job, int]]:
        """Returns each job with the size of its transcript."""
        wanted = []
        with self._database.write() as connection:
            for job_id, queue in jobs.queues_of(connection, ids).items():
                room[queue] -= 1
                if room[queue] >= 0:
                    wanted.append(job_id)
            now = time.time()
            claimed = jobs.claim(connection, wanted, self._rubrics, self.owner, now, now + LEASE_SECONDS)
            if len(claimed) < len(ids):
                jobs.hand_back(connection, ids, now)
        with self._database.read() as connection:
            sizes = samples.sizes(connection, {job.trace_id for job in claimed})
        return [(job, sizes.get(job.trace_id, 0)) for job in claimed]

    def _load(self, trace_ids: list[str]) -> list[Sample | None]:
        with self._database.read() as connection:
            found = samples.get(connection, set(trace_ids))
        return [found.get(trace_id) for trace_id in trace_ids]

    def _renew(self, ids: list[int]) -> None:
        for chunk in chunks(ids):
            with self._database.write() as connection:
                jobs.renew(connection, chunk, self.owner, time.time() + LEASE_SECONDS)
        for cascade in self._cascades.values():
            cascade.refresh()

    async def _run(self, job: Job, size: int) -> None:
        failure: Exception | None = None
        try:
            try:
                result = await self._judge_within_limits(job, size)
                if result and result.job.state == "running":
                    if not await self._commit(result):
                        result = JobResult(job._replace(state="done"))
                    else:
                        self._move_to_strong_queue(job)
                        job = result.job
                        result = await self._judge_within_limits(job, size)
            except Exception as error:
                result = JobResult(self._deferred(job, error))
                # The traceback's frames hold the transcript, in a cycle that would outlive the job.
                failure = error.with_traceback(None)
            if result:
                await self._commit(result)
                if self._on_stop:
                    self._on_stop(result.job, failure)
        except Exception:
            # The lease runs out, which counts as a try.
            self._throttled_log.warning(f"Could not store the result for trace {job.trace_id}.", with_traceback=True)
        finally:
            self._held[job.queue] -= 1
            del self._running[job.id]

    def _move_to_strong_queue(self, job: Job) -> None:
        strong = JobQueue(job.rubric, escalated=True)
        if strong not in self.queues:
            raise JudgeUnavailable(self._settings.judges.missing or "", 0)
        if strong != job.queue and self._held[strong] >= self.capacity:
            raise JudgeUnavailable("The strong tier is busy with earlier calls.", 1)
        self._held[job.queue] -= 1
        self._held[strong] += 1

    async def _judge_within_limits(self, job: Job, size: int) -> JobResult | None:
        """Returns None if the worker began to stop while the job waited for the limiter."""
        limiter = self._check_limiter if self._rubrics[job.rubric].check else self._model_limiter
        async with limiter.taken(job.queue, size):
            if self._draining:
                return None
            sample = await self._loader.submit(job.trace_id)
            result = await self._judge(job, sample)
        if result.verdict and (result.verdict.strong or result.verdict.first).input_tokens:
            self._outages[job.queue].end()
        # Finding the words here keeps that work out of the transaction, for which every other writer waits.
        is_finished = result.verdict and result.verdict.status != "pending"
        return result._replace(words=exchange_words(sample.trace.transcript)) if sample and is_finished else result

    async def _judge(self, job: Job, sample: Sample | None) -> JobResult:
        """Asks one tier. The job is left running if it is to go on to the strong tier."""
        cascade = self._cascades[job.rubric]
        done = job._replace(state="done")
        verdict = job.escalated
        if verdict and verdict.rubric_version != cascade.rubric.version:
            await asyncio.to_thread(self._withdraw_pending, job)
            verdict = None
        if sample is None or is_skipped(cascade.rubric, sample):
            return JobResult(done)
        if job.tries > MAX_TRIES:
            cause = job.error or "the worker stopped each time"
            verdict = cascade.unscored(sample, f"set_aside: judging failed {MAX_TRIES} times; {cause}", verdict)
            return JobResult(job._replace(state="set_aside", due_at=None, error=cause), verdict)
        if verdict:
            return JobResult(done, await cascade.strong(sample, verdict, job.batch))
        verdict = await cascade.first(sample, job.batch)
        return JobResult(job._replace(escalated=verdict) if verdict.status == "pending" else done, verdict)

    def _deferred(self, job: Job, error: Exception) -> Job:
        now = time.time()
        if isinstance(error, JudgeUnavailable):
            reason, wait, is_try = str(error), error.retry_after, error.suspect
        elif isinstance(error, DatabaseUnavailable):
            reason, wait, is_try = str(error), 1.0, False
        else:
            reason, wait, is_try = f"judging raised {type(error).__name__}", 1.0, True
            self._throttled_log.warning(f"Trace {job.trace_id}: {reason}.", with_traceback=True)
        if not is_try and not isinstance(error, AwaitingBatch):
            wait = max(wait, self._outages[job.queue].backoff(now - job.created_at))
        return job._replace(state="waiting", due_at=now + wait, tries=job.tries - (not is_try), error=reason)

    def _withdraw_pending(self, job: Job) -> None:
        with self._database.write() as connection:
            verdicts.withdraw(connection, verdicts.Filter([job.trace_id], job.rubric, status="pending"))

    async def _commit(self, result: JobResult) -> bool:
        """Returns whether the job was still ours. An answer that is paid for waits for the database to return."""
        while True:
            try:
                return await self._result_writer.submit(result)
            except DatabaseUnavailable as error:
                self._throttled_log.warning(f"Keeping verdicts in memory. {error}")
                await asyncio.sleep(1)

    def _store_results(self, results: list[JobResult]) -> list[bool]:
        with self._database.write() as connection:
            held = store_job_results(connection, self._settings, self.owner, results, time.time())
        return [job.id in held for job, *_ in results]


def queues_with_keys(judges: Judges, rubrics: Mapping[str, Rubric]) -> list[JobQueue]:
    """Returns the queues whose jobs a worker with these judges can do. Code checks need no judge."""
    tiers = {False: judges.cheap, True: judges.strong}
    ready = [escalated for escalated, tier in tiers.items() if judges.cheap and not any(each.missing for each in tier)]
    return [JobQueue(name, tier) for name, rubric in rubrics.items() for tier in (tiers if rubric.check else ready)]


@asynccontextmanager
async def running(
    database: Database,
    settings: Settings,
    rubrics: Mapping[str, Rubric],
    on_stop: Callable[[Job, Exception | None], None] | None = None,
    queues: Collection[JobQueue] | None = None,
) -> AsyncIterator[Runner]:
    """Without `queues`, the runner takes every job of `rubrics`."""
    if queues is None:
        queues = [JobQueue(name, escalated) for name in rubrics for escalated in (False, True)]
    async with ProviderClient(settings, database) as providers:
        cascades = {name: SampleJudge(database, settings, rubric, providers) for name, rubric in rubrics.items()}
        runner = Runner(database, settings, cascades, queues, on_stop)
        leases = asyncio.create_task(runner.keep_leases())
        try:
            yield runner
        finally:
            await runner.drain(_DRAIN_SECONDS)
            leases.cancel()
