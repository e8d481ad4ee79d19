"""A second process for model calls. The SDKs are half of a busy worker's work, and Python gives one process one core.

It reads numbered judges and prompts from a socket and writes numbered answers back. It ends when the socket closes.
"""

import asyncio
import itertools
import logging
import os
import pickle
import signal
import socket
import sys
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from judgecore.prompt import Prompt
from judgecore.runtime import collect_garbage_rarely
from judgecore.settings.judges import JudgeModel
from worker.providers.connect import connect
from worker.providers.outcomes import Failure, Fault, Outcome

if TYPE_CHECKING:
    from worker.providers.wire import Api

log = logging.getLogger(__name__)

# Up to this rate the worker calls a judge itself, so a quiet deployment never starts the process.
BUSY_CALLS_A_SECOND = 60 if (os.cpu_count() or 1) > 1 else sys.maxsize
_RATE_SECONDS = 4
_IDLE_SECONDS = 60
_RESTART_SECONDS = 10
_LOST = Failure(Fault.BROKEN, "was being called by a process of ours, which stopped", maybe_billed=True)


class SideCaller:
    """Hands a judge's calls over while they come fast and the process is ready for them, and makes all others here."""

    def __init__(self) -> None:
        self._called_at: dict[Api, deque[float]] = defaultdict(deque)
        # The judges that the process was told of, by the number of that message, which is awaited until it is ready.
        self._introduced: dict[Api, int] = {}
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Outcome]] = {}
        self._session: asyncio.Task[None] | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def call(self, api: "Api", prompt: Prompt) -> Outcome:
        if self._is_busy(api):
            if not self._writer:
                if not self._session or self._session.done():
                    self._session = asyncio.create_task(self._run_process())
            elif (judge := self._introduced.get(api)) is None:
                self._introduced[api] = self._ask(self._writer, api.judge)
            elif judge not in self._awaited:
                return await self._awaited[self._ask(self._writer, (judge, prompt))]
        return await api.call(prompt)

    async def close(self) -> None:
        if self._session:
            self._session.cancel()
            await asyncio.wait([self._session])

    def _is_busy(self, api: "Api") -> bool:
        times = self._called_at[api]
        times.append(now := time.monotonic())
        while times[0] < now - _RATE_SECONDS:
            times.popleft()
        return len(times) > BUSY_CALLS_A_SECOND * _RATE_SECONDS

    def _ask(self, writer: asyncio.StreamWriter, question: JudgeModel | tuple[int, Prompt]) -> int:
        _send(writer, (number := next(self._numbers), question))
        self._awaited[number] = asyncio.get_running_loop().create_future()
        return number

    async def _run_process(self) -> None:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            with theirs:
                # -P keeps a user's own worker.py from hiding this package.
                process = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", __name__, stdin=theirs.fileno(), start_new_session=True
                )
            try:
                self._writer = writer
                await self._take_answers(reader)
                return
            finally:
                self._writer = None
                self._introduced.clear()
                while self._awaited:
                    _settle(self._awaited.popitem()[1], _LOST)
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        except (OSError, EOFError):
            log.warning("The second process for model calls stopped. The worker makes them itself for now.")
        finally:
            writer.close()
        await asyncio.sleep(_RESTART_SECONDS)

    async def _take_answers(self, reader: asyncio.StreamReader) -> None:
        """Returns once the process has been idle for a while, so that its memory can be given back."""
        while True:
            try:
                async with asyncio.timeout(_IDLE_SECONDS):
                    size = await reader.readexactly(8)
            except TimeoutError:
                if not self._awaited:
                    return
            else:
                number, outcome = await _receive(reader, size)
                _settle(self._awaited.pop(number), outcome)


def _settle(future: asyncio.Future[Outcome], outcome: Outcome | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


def _send(writer: asyncio.StreamWriter, message: object) -> None:
    body = pickle.dumps(message)
    writer.write(len(body).to_bytes(8) + body)


async def _receive(reader: asyncio.StreamReader, size: bytes | None = None) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(size or await reader.readexactly(8))))


async def _serve() -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0))
    apis: dict[int, Api] = {}

    async def meet(number: int, judge: JudgeModel) -> None:
        apis[number] = await connect(judge)
        collect_garbage_rarely()
        _send(writer, (number, None))

    async def answer(number: int, judge: int, prompt: Prompt) -> None:
        try:
            _send(writer, (number, await apis[judge].call(prompt)))
        except Exception as error:
            # One odd prompt must not end the calls beside it. The error's text could quote the trace.
            _send(writer, (number, RuntimeError(f"the call raised {type(error).__name__}")))

    async with asyncio.TaskGroup() as tasks:
        while True:
            number, question = await _receive(reader)
            tasks.create_task(meet(number, question) if isinstance(question, JudgeModel) else answer(number, *question))


if __name__ == "__main__":
    # A service manager sends this to every process, and the worker needs this one while it finishes its calls.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        asyncio.run(_serve())
    finally:
        # The worker is gone or will say that this process stopped. A traceback could quote a trace.
        os._exit(1)
