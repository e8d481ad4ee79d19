"""Brings the failure modes up to date, as a timed job and at the end of a command that judges."""

import asyncio
import logging
import time
from collections.abc import Sequence

from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store.database import Database
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.failures.calls import ModeCalls
from worker.failures.naming import name_modes
from worker.failures.sorting import sort_waiting
from worker.providers.client import ProviderClient

log = logging.getLogger(__name__)

_LONGEST_RUN_SECONDS = 120


def sort_failures(
    database: Database, config: Config, now: float, at_once: bool = False, rubric: Rubric | None = None
) -> None:
    """`at_once` is for a caller that is waiting, and sorts even a few failures now. `rubric` limits the work to it."""
    settings = config.settings
    rubrics = [rubric] if rubric else list(config.rubrics.values())
    only_checks = all(each.check for each in (*rubrics, *config.rubrics.values()))
    # Someone who runs only code checks has not agreed to send text to a provider just by having a key in the shell.
    if settings.judges.missing or (only_checks and "cheap" not in settings.judges.model_fields_set):
        return
    try:
        asyncio.run(_name_and_sort(database, settings, rubrics, now, at_once, only_checks))
    except JudgeUnavailable as error:
        log.warning("Failures will be sorted into modes later. %s", error)


async def _name_and_sort(
    database: Database, settings: Settings, rubrics: Sequence[Rubric], now: float, at_once: bool, only_checks: bool
) -> None:
    async with ProviderClient(settings, database) as providers:
        calls = ModeCalls(database, settings, providers, time.monotonic() + _LONGEST_RUN_SECONDS, only_checks)

        async def catalogues_grow() -> bool:
            return any([await name_modes(calls, rubric, now) for rubric in rubrics if not calls.is_out_of_time])

        # Naming goes first, since sorting may use up the allowance.
        await catalogues_grow()
        await sort_waiting(calls, rubrics, now, at_once)
        if await catalogues_grow():
            await sort_waiting(calls, rubrics, now, at_once)
