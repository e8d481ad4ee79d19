"""What naming and sorting share: the cheap judge, its allowance, and the masked reasoning that it is shown."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from judgecore.masking import Masker
from judgecore.prompt import Prompt, Reply
from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store import keys
from judgecore.store.database import Database
from judgecore.store.failures import sorting
from judgecore.store.failures.sorting import StoredFailure
from worker.budget.prices import with_known_context
from worker.failures.allowance import TIER, Allowance, current_allowance
from worker.judging.retry import RetryingCalls
from worker.providers.client import ProviderClient

# A judge is asked to give the main point of its reasoning first.
_LONGEST_NOTE = 600
_FIRST_RETRY_SECONDS = 300


class FailureNote(NamedTuple):
    """A masked and shortened reasoning, with all the failures that gave it."""

    text: str
    failures: list[StoredFailure]


class ModeCalls:
    """Lives for one run of the job, which starts no call after `deadline`, a time on the monotonic clock."""

    def __init__(
        self, database: Database, settings: Settings, providers: ProviderClient, deadline: float, only_checks: bool
    ) -> None:
        self.database = database
        self._settings = settings
        self._calls = RetryingCalls(providers)
        self._deadline = deadline
        self._only_checks = only_checks

    @cached_property
    def judge(self) -> JudgeModel:
        return with_known_context(self._settings.judges.cheap[0])

    @cached_property
    def masker(self) -> Masker:
        return keys.masker(self.database, self._settings)

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def allowance(self) -> Allowance:
        with self.database.read() as connection:
            return current_allowance(connection, self.judge, time.time(), self._only_checks)

    def fits_context(self, prompt: Prompt) -> bool:
        """Allows two bytes a token, and leaves a quarter of the context for the reply."""
        return len((prompt.system + prompt.user).encode()) <= self.judge.context_tokens * 1.5

    def notes(self, failures: Sequence[StoredFailure]) -> list[FailureNote]:
        """Keeps the order of the failures, and leaves out those that have no reasoning."""
        with self.database.read() as connection:
            reasoning = sorting.reasoning(connection, failures)
        by_text = defaultdict(list)
        for failure, text in reasoning.items():
            by_text[self.masker.text(text)[:_LONGEST_NOTE]].append(failure)
        return [FailureNote(*note) for note in by_text.items()]

    async def ask(self, prompt: Prompt) -> Reply:
        return await self._calls.ask(self.judge, prompt, TIER, None)


def retry_seconds(tries: int) -> float:
    """Returns the wait after so many unusable replies: 5 minutes, half an hour, 3 hours, 18 hours and so on."""
    return _FIRST_RETRY_SECONDS * 6.0 ** (tries - 1)
