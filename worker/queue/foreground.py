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
from worker.providers.batch.batches import advance_batches
from worker.queue.runner import running

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.05


class _Watch:
    """Follows the jobs' outcomes, to advance the progress bar and to know when waiting is pointless."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.awaiting_batch = False
        self._advance = advance
        self._trouble: Exception | None = None
        self._moved_at = time.monotonic()

    def __call__(self, job: Job, trouble: Exception | None) -> None:
        if isinstance(trouble, AwaitingBatch):
            self.awaiting_batch = True
        elif trouble:
            self._trouble = self._trouble if isinstance(self._trouble, JudgePaused) else trouble
            return
        else:
            self._advance(1)
        self._moved_at = time.monotonic()

    def stop_if_stuck(self, patience: float) -> None:
        stalled = time.monotonic() - self._moved_at > patience and not self.awaiting_batch
        if isinstance(self._trouble, JudgePaused) or (self._trouble and stalled):
            raise UserError(
                f"Judging stopped: {self._trouble}\nThe work is kept: run this again, or leave it to `serve`."
            )


def judge_now(
    database: Database,
    settings: Settings,
    rubrics: Mapping[str, Rubric],
    trace_ids: Iterable[str],
    advance: Callable[[int], None],
    patience: float = _PATIENCE_SECONDS,
) -> None:
    """Returns when the traces have no jobs left under `rubrics`, whether we or a running `serve` did them."""
    ids = []
    for chunk in chunks(trace_ids):
        with database.write() as connection:
            ids += jobs.hasten(connection, chunk, rubrics, time.time())
    if ids:
        asyncio.run(_judge(database, settings, rubrics, ids, _Watch(advance), patience))


async def _judge(
    database: Database,
    settings: Settings,
    rubrics: Mapping[str, Rubric],
    ids: list[int],
    watch: _Watch,
    patience: float,
) -> None:
    async with running(database, settings, rubrics, watch) as runner:
        while due_at := await asyncio.to_thread(_unfinished, database, ids):
            ids, now = list(due_at), time.time()
            for chunk in chunks([each for each in ids if due_at[each] <= now], min(settings.judges.concurrency, 100)):
                while runner.room < len(chunk):
                    await asyncio.sleep(_POLL_SECONDS)
                watch.stop_if_stuck(patience)
                await runner.take(chunk)
            await runner.wait(1)
            watch.stop_if_stuck(patience)
            if watch.awaiting_batch:
                await asyncio.to_thread(advance_batches, database, settings, time.time())
            await asyncio.sleep(1 if watch.awaiting_batch else _POLL_SECONDS)


def _unfinished(database: Database, ids: list[int]) -> dict[int, float]:
    with database.read() as connection:
        return {job_id: due_at for chunk in chunks(ids) for job_id, due_at in jobs.due_times(connection, chunk)}
