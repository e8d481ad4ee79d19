"""Group commit: many coroutines share one transaction, and none blocks the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from judgecore.errors import DatabaseUnavailable

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class Batcher(Generic[ItemT, ResultT]):
    """Runs `function` in a thread on whatever gathered during its last run. It returns a result per item, in order.

    When items come faster than it runs, `pause` lets more gather, since a transaction costs as much as many items.
    """

    def __init__(
        self, function: Callable[[list[ItemT]], Sequence[ResultT]], pause: float = 0, limit: int = 500
    ) -> None:
        self._function = function
        self._pause = pause
        self._limit = limit
        self._thread = ThreadPoolExecutor(1)
        self._waiting: list[tuple[ItemT, asyncio.Future[ResultT]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, item: ItemT) -> ResultT:
        future: asyncio.Future[ResultT] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while batch := self._waiting[: self._limit]:
            del self._waiting[: self._limit]
            await self._run(batch)
            if self._pause and 0 < len(self._waiting) < self._limit // 10:
                await asyncio.sleep(self._pause)

    async def _run(self, batch: list[tuple[ItemT, asyncio.Future[ResultT]]]) -> None:
        items = [item for item, _ in batch]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._function, items)
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, DatabaseUnavailable):
                # One bad item must not fail those that happened to share its batch.
                for entry in batch:
                    await self._run([entry])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
