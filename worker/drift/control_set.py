"""Judges the control set, a fixed set of transcripts, weekly and before a drift alert.

If its verdicts change, then the judge has changed and not the traffic. The settings call it the regression set.
"""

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
from worker.evals.datasets import in_scope, read_items
from worker.judging.evaluator import Evaluator
from worker.judging.retry import RetryingCalls
from worker.providers.client import ProviderClient

# A run ends within this time, since an alert or another scheduler may be waiting for it.
_LONGEST_RUN_SECONDS = 300
_RETRY_SECONDS = HOUR
# Small transactions leave room for the receivers in between.
_FROZEN_AT_ONCE = 50

# Each id has a loader, so that only transcripts being judged are in memory. It returns None for an erased trace.
Items = Mapping[str, Callable[[], Transcript | None]]


def judge_control_set_weekly(database: Database, settings: Settings, rubric: Rubric, now: float) -> None:
    with database.read() as connection:
        last = state.get(connection, _state_key(rubric))
    if last and last["instrument"] == list(_evaluator_version(rubric, settings)) and now < last["next"]:
        return
    # A new rubric's live verdicts are as recent as a run would be, so no trace is added to its set yet.
    judge_control_set(database, settings, rubric, now, frozen_before=now if last else 0)


def judge_control_set(database: Database, settings: Settings, rubric: Rubric, now: float, frozen_before: float) -> bool:
    """Returns False if another process is judging the set. Traces up to `frozen_before` fill any room in it."""
    if rubric.check or settings.judges.missing or not settings.drift.regression_size:
        return True
    version = _evaluator_version(rubric, settings)
    with database.write() as connection:
        hold_lock(connection, _state_key(rubric))
        if (state.get(connection, _state_key(rubric)) or {}).get("busy_until", 0) > now:
            return False
        busy_until = now + _LONGEST_RUN_SECONDS
        state.put(
            connection, _state_key(rubric), {"instrument": [*version], "next": busy_until, "busy_until": busy_until}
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
        control_set.record(connection, version, passed, now)
        if readable:
            resolve_alert(connection, settings, _state_key(rubric), now)
        state.put(connection, _state_key(rubric), {"instrument": [*version], "next": now + wait})
    return True


def _state_key(rubric: Rubric) -> str:
    return f"drift.regression.{rubric.name}"


def _evaluator_version(rubric: Rubric, settings: Settings) -> EvaluatorVersion:
    """Identifies the cheap tier as configured, without any distilled judge in front of it."""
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
    """Raises an alert and returns no items if the file cannot be read."""
    try:
        given = read_items(file)[: settings.drift.regression_size]
    except UserError as error:
        with database.write() as connection:
            title = f"The regression set of {rubric.name} cannot be read"
            raise_alert(connection, settings, _state_key(rubric), title, str(error), now)
        return {}
    mask = keys.masker(database, settings).transcript
    # An item's id is a hash of its content, so that an edited item is not compared with what it was.
    return {
        hashlib.blake2b(repr(item.transcript).encode(), digest_size=12).hexdigest(): partial(
            mask, in_scope(item.transcript, rubric.scope)
        )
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
