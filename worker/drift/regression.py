"""Judges the regression set, weekly and before an alert, to tell a change in the judge from one in the traffic."""

import asyncio
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from judgecore.errors import UserError
from judgecore.prompt import JudgePaused, JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import keys, regression, state
from judgecore.store.database import Database
from judgecore.store.sql import hold_lock
from judgecore.tally import Instrument
from judgecore.trace import Transcript
from rubrics.rubric import Rubric
from worker.alerting import raise_alert, resolve_alert
from worker.datasets import read_items
from worker.drift.review import WEEK
from worker.providers import Providers
from worker.tiers import judge_first, judge_version

# An alert waits no longer than this for the set, nor does another scheduler for this one.
_LONGEST_RUN_SECONDS = 300
_RETRY_SECONDS = 3600
_TRIES = 3


def run_weekly(database: Database, settings: Settings, rubric: Rubric, now: float) -> None:
    with database.read() as connection:
        last = state.get(connection, _name(rubric))
    if last and last["instrument"] == list(_instrument(rubric, settings)) and now < last["next"]:
        return
    # At first sight of a rubric its live verdicts are as fresh as a run would be, so nothing is frozen yet.
    run(database, settings, rubric, now, frozen_before=now if last else 0)


def run(database: Database, settings: Settings, rubric: Rubric, now: float, frozen_before: float) -> bool:
    """False if another process is at it. Traces up to `frozen_before` fill any room left in the set."""
    if rubric.check or settings.judges.missing or not settings.drift.regression_size:
        return True
    instrument = _instrument(rubric, settings)
    with database.write() as connection:
        hold_lock(connection, _name(rubric))
        if (state.get(connection, _name(rubric)) or {}).get("busy_until", 0) > now:
            return False
        busy_until = now + _LONGEST_RUN_SECONDS
        state.put(
            connection, _name(rubric), {"instrument": [*instrument], "next": busy_until, "busy_until": busy_until}
        )
    items = _items(database, settings, rubric, now, frozen_before)
    passed = asyncio.run(_judge(database, settings, rubric, items)) if items else {}
    wait = WEEK if items is not None and len(passed) >= len(items) / 2 else _RETRY_SECONDS
    with database.write() as connection:
        regression.record(connection, instrument, passed, now)
        state.put(connection, _name(rubric), {"instrument": [*instrument], "next": now + wait})
    return True


def _name(rubric: Rubric) -> str:
    return f"drift.regression.{rubric.name}"


def _instrument(rubric: Rubric, settings: Settings) -> Instrument:
    """The cheap tier as configured, without any distilled judge in front of it."""
    return Instrument(rubric.name, rubric.version, judge_version(rubric, settings.judges))


def _items(
    database: Database, settings: Settings, rubric: Rubric, now: float, frozen_before: float
) -> dict[str, Transcript] | None:
    """None if the user's file cannot be read."""
    size, file = settings.drift.regression_size, settings.drift.regression_sets.get(rubric.name)
    try:
        given = read_items(file)[:size] if file else []
    except UserError as error:
        with database.write() as connection:
            title = f"The regression set of {rubric.name} cannot be read"
            raise_alert(connection, settings, _name(rubric), title, str(error), now)
        return None
    with database.write() as connection:
        resolve_alert(connection, settings, _name(rubric), now)
        if not file:
            regression.freeze(connection, rubric.name, rubric.version, size, frozen_before)
            return regression.frozen(connection, rubric.name, size)
    masked = map(keys.masker(database, settings).transcript, (item.transcript for item in given))
    # Known by its content, so that an item which the user edits is not compared with what it was.
    return {hashlib.blake2b(repr(each).encode(), digest_size=12).hexdigest(): each for each in masked}


async def _judge(
    database: Database, settings: Settings, rubric: Rubric, items: Mapping[str, Transcript]
) -> dict[str, bool]:
    """Returns what could be judged in the time."""
    passed: dict[str, bool] = {}
    waiting = iter(items.items())

    async def work(providers: Providers) -> None:
        for item, transcript in waiting:
            for _ in range(_TRIES):
                try:
                    ask = partial(providers.ask, trace_id=item, fresh=True)
                    judgment = await judge_first(rubric, transcript, settings.judges, ask)
                except JudgePaused:
                    return
                except JudgeUnavailable as trouble:
                    await asyncio.sleep(trouble.retry_after)
                else:
                    if judgment.passed is not None:
                        passed[item] = judgment.passed
                    break
            else:
                return

    async with Providers(settings, database) as providers:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_RUN_SECONDS - 30):
                await asyncio.gather(*(work(providers) for _ in range(settings.judges.concurrency)))
    return passed
