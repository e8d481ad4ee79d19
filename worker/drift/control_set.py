"""Judges the regression set, weekly and before an alert, to tell a change in the judge from one in the traffic."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from judgecore.chunks import chunks
from judgecore.errors import UserError
from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import keys, state
from judgecore.store.database import Database
from judgecore.store.sql import hold_lock
from judgecore.store.verdicts import control_set
from judgecore.tally import EvaluatorVersion
from judgecore.times import HOUR, WEEK
from judgecore.trace import Transcript
from rubrics.rubric import Rubric
from worker.alerts.alerting import raise_alert, resolve_alert
from worker.evals.datasets import read_items
from worker.judging.evaluator import Evaluator
from worker.judging.retry import RetryingCalls
from worker.providers.client import ProviderClient

# An alert waits no longer than this for the set, nor does another scheduler for this one.
_LONGEST_RUN_SECONDS = 300
_RETRY_SECONDS = HOUR
# Small transactions leave room for the receivers in between.
_FROZEN_AT_ONCE = 50

# By id, a way to get each transcript, so that only those being judged are in memory. It gives None once erased.
Items = Mapping[str, Callable[[], Transcript | None]]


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
    file = settings.drift.regression_sets.get(rubric.name)
    items = (
        _from_file(database, settings, rubric, file, now)
        if file
        else _frozen(database, settings, rubric, frozen_before)
    )
    passed = asyncio.run(_judge(database, settings, rubric, items)) if items else {}
    readable = bool(items) or not file
    wait = WEEK if readable and len(passed) >= len(items) / 2 else _RETRY_SECONDS
    with database.write() as connection:
        control_set.record(connection, instrument, passed, now)
        if readable:
            resolve_alert(connection, settings, _name(rubric), now)
        state.put(connection, _name(rubric), {"instrument": [*instrument], "next": now + wait})
    return True


def _name(rubric: Rubric) -> str:
    return f"drift.regression.{rubric.name}"


def _instrument(rubric: Rubric, settings: Settings) -> EvaluatorVersion:
    """The cheap tier as configured, without any distilled judge in front of it."""
    return EvaluatorVersion(rubric.name, rubric.version, Evaluator(rubric, settings.judges).version("cheap"))


def _frozen(database: Database, settings: Settings, rubric: Rubric, before: float) -> Items:
    size = settings.drift.regression_size
    with database.read() as connection:
        room = max(size - len(control_set.frozen_ids(connection, rubric.name)), 0)
        found = control_set.candidates(connection, rubric.name, rubric.version, before, room)
    for chunk in chunks(found, _FROZEN_AT_ONCE):
        with database.write() as connection:
            control_set.freeze(connection, chunk)

    def load(trace_id: str) -> Transcript | None:
        with database.read() as connection:
            return control_set.transcript(connection, rubric.name, trace_id)

    with database.read() as connection:
        return {each: partial(load, each) for each in control_set.frozen_ids(connection, rubric.name)[:size]}


def _from_file(database: Database, settings: Settings, rubric: Rubric, file: Path, now: float) -> Items:
    """Empty if the file cannot be read."""
    try:
        given = read_items(file)[: settings.drift.regression_size]
    except UserError as error:
        with database.write() as connection:
            title = f"The regression set of {rubric.name} cannot be read"
            raise_alert(connection, settings, _name(rubric), title, str(error), now)
        return {}
    mask = keys.masker(database, settings).transcript
    # Known by its content, so that an item which the user edits is not compared with what it was.
    return {
        hashlib.blake2b(repr(item.transcript).encode(), digest_size=12).hexdigest(): partial(mask, item.transcript)
        for item in given
    }


async def _judge(database: Database, settings: Settings, rubric: Rubric, items: Items) -> dict[str, bool]:
    """Returns whether each item passed, for the items that could be judged in time."""
    evaluator = Evaluator.masked(database, settings, rubric)
    passed: dict[str, bool] = {}
    waiting = iter(items.items())

    async def work(calls: RetryingCalls) -> None:
        with suppress(JudgeUnavailable):
            for item, load in waiting:
                if transcript := load():
                    result = await evaluator.ask_tier("cheap", transcript, partial(calls.ask, trace_id=item))
                    if result.judgment.passed is not None:
                        passed[item] = result.judgment.passed

    async with ProviderClient(settings, database) as providers:
        calls = RetryingCalls(providers, fresh=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_RUN_SECONDS - 30):
                await asyncio.gather(*(work(calls) for _ in range(settings.judges.concurrency)))
    return passed
