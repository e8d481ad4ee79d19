"""Judges given traces in this process, for commands that wait for their verdicts."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.prompt import AwaitingBatch, JudgePaused
from judgecore.settings import Settings
from judgecore.store.database import Database
from judgecore.store.queues import jobs
from judgecore.store.queues.jobs import Job
from rubrics.rubric import Rubric
from worker.judging.retry import Outage
from worker.providers.batch.batches import advance_batches
from worker.queue.runner import running

_STALL_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.05


class _JobProgress:
    """Follows the jobs' results, to advance the progress bar and to stop when waiting is pointless."""

    def __init__(self, advance: Callable[[int], None], timeout: float) -> None:
        self.awaiting_batch = False
        self._advance = advance
        self._timeout = timeout
        self._error: Exception | None = None
        self._outage = Outage()

    def __call__(self, job: Job, error: Exception | None) -> None:
        if isinstance(error, AwaitingBatch):
            self.awaiting_batch, self._timeout = True, float("inf")
        elif not error:
            self._advance(1)
            self._outage.end()
        elif not isinstance(self._error, JudgePaused):
            self._error = error

    def stop_if_stuck(self) -> None:
        if self._error and self._outage.should_give_up(self._error, self._timeout):
            raise UserError(
                f"Judging stopped: {self._error}\nThe work is kept: run this again, or leave it to `serve`."
            )


def judge_now(
    database: Database,
    settings: Settings,
    rubrics: Mapping[str, Rubric],
    trace_ids: Iterable[str],
    advance: Callable[[int], None],
    stall_seconds: float = _STALL_TIMEOUT_SECONDS,
) -> None:
    """Returns when the traces have no jobs left under `rubrics`, whether we or a running `serve` did them."""
    ids = []
    for chunk in chunks(trace_ids):
        with database.write() as connection:
            ids += jobs.end_backoff(connection, chunk, rubrics, time.time())
    if ids:
        asyncio.run(_judge(database, settings, rubrics, ids, _JobProgress(advance, stall_seconds)))


async def _judge(
    database: Database, settings: Settings, rubrics: Mapping[str, Rubric], ids: list[int], progress: _JobProgress
) -> None:
    async with running(database, settings, rubrics, progress) as runner:
        while due_at := await asyncio.to_thread(_unfinished, database, ids):
            ids, now = list(due_at), time.time()
            for chunk in chunks([each for each in ids if due_at[each] <= now], min(settings.judges.concurrency, 100)):
                while runner.room < len(chunk):
                    await asyncio.sleep(_POLL_SECONDS)
                progress.stop_if_stuck()
                await runner.take(chunk)
            await runner.wait(1)
            progress.stop_if_stuck()
            if progress.awaiting_batch:
                await asyncio.to_thread(advance_batches, database, settings, time.time())
            await asyncio.sleep(1 if progress.awaiting_batch else _POLL_SECONDS)


def _unfinished(database: Database, ids: list[int]) -> dict[int, float]:
    with database.read() as connection:
        return {job_id: due_at for chunk in chunks(ids) for job_id, due_at in jobs.due_times(connection, chunk)}
