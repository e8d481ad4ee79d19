"""Rejudges a sample of the last two weeks' transcripts after a change of rubric version or cheap judge.

That gives the new version a baseline for drift and for reports. The work bypasses the job queue, so its verdicts are
not exported, it does not lower the live sampling rate as a backlog would, and it delays no live trace.
"""

import asyncio
import logging
import time
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from sqlalchemy import Connection

from judgecore.draw import draw
from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.providers import spend
from judgecore.store.queues import backfill, overdue, rejudging
from judgecore.store.queues.rejudging import RejudgingItem
from judgecore.store.sql import hold_lock
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import EvaluatorVersion
from judgecore.times import DAY, WEEK
from judgecore.trace import Sample, Scope
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.judging.distilled.judge import load_distilled
from worker.judging.sample_judge import SampleJudge, is_skipped
from worker.judging.tiers import cascade_version
from worker.providers.client import ProviderClient

log = logging.getLogger(__name__)

# This many traces for each rubric give the drift tests about a thousand verdicts a week.
SAMPLE_SIZE = 2000
# Rejudging takes at most the first share of the daily cap, and stops once all spending reaches the second.
DAILY_SHARE = 0.2
_STOP_AT_SHARE = 0.8
_LIVE_LAG_SECONDS = 60
_RUN_SECONDS = 10
_LARGEST_ROUND = 32
_ROUND_BYTES = 8 * 2**20
_LEASE_SECONDS = 300
_LEASE = "rejudge.running_since"
_SPENT = "rejudge.spent"


def rejudge_past(database: Database, config: Config, now: float) -> None:
    settings = config.settings
    unfinished = {}
    for rubric in config.rubrics.values():
        if rubric.check or not settings.judges.missing:
            distilled = load_distilled(database, rubric, settings.judges)
            version = cascade_version(rubric, settings.judges, distilled.name if distilled else None)
            evaluator = EvaluatorVersion(rubric.name, rubric.version, version).cheap_tier
            _choose_sample(database, evaluator, rubric.scope, now)
            with database.read() as connection:
                if rejudging.waiting(connection, evaluator, 1):
                    # Urgent calls avoid the batch API, which would leave drift without a baseline for another day.
                    unfinished[evaluator] = replace(rubric, urgent=True)
    if unfinished and _may_start(database, config, now):
        try:
            asyncio.run(_judge_in_rounds(database, settings, unfinished, now))
        finally:
            with database.write() as connection:
                state.put(connection, _LEASE, None)


def _may_start(database: Database, config: Config, now: float) -> bool:
    """Takes the lease, unless live judging is behind or another run holds it."""
    urgent = [name for name, rubric in config.rubrics.items() if rubric.urgent]
    with database.read() as connection:
        lag, _ = overdue.judging_lag(connection, urgent, urgent)
    if now - (lag.waiting_since or now) > _LIVE_LAG_SECONDS:
        return False
    # A scheduler that starts makes even a running job due, and without the lease both runs would pay for the calls.
    with database.write() as connection:
        hold_lock(connection, _LEASE)
        is_free = abs(now - (state.get(connection, _LEASE) or 0)) > _LEASE_SECONDS
        if is_free:
            state.put(connection, _LEASE, now)
    return is_free


def _choose_sample(database: Database, evaluator: EvaluatorVersion, scope: Scope, now: float) -> None:
    """Samples the traces since this version's last sample, if another version has judged any of them."""
    name = f"rejudge.drawn_until.{'/'.join(evaluator)}"
    with database.read() as connection:
        sampled_until = state.get(connection, name)
        since = max(now - 2 * WEEK, sampled_until or 0)
        extents = rollups.extents(connection, since).get(evaluator.rubric, [])
        if not any(
            each.evaluator_version.cheap_tier != evaluator and since < each.last_hour <= now for each in extents
        ):
            return
        probability = min(SAMPLE_SIZE / max(rejudging.count_stored(connection, scope, now - 2 * WEEK), 1), 1.0)
        stored_ids = rejudging.stored_ids(connection, scope, since, now)
        ranks = ((key, draw("rejudge", *evaluator, key)) for key in stored_ids)
        chosen = [RejudgingItem(key, probability, rank) for key, rank in ranks if rank < probability]
    with database.write() as connection:
        hold_lock(connection, name)
        if state.get(connection, name) == sampled_until:
            rejudging.add(connection, evaluator, chosen)
            state.put(connection, name, now)


async def _judge_in_rounds(
    database: Database, settings: Settings, rubrics: Mapping[EvaluatorVersion, Rubric], now: float
) -> None:
    """Judges in rounds, taking the rubrics in turn so that each has some baseline if the budget runs out."""
    deadline = time.monotonic() + _RUN_SECONDS
    async with ProviderClient(settings, database) as providers:
        # Each rubric starts with one trace, whose cost shows how many the budget allows.
        turns = [(key, SampleJudge(database, settings, rubric, providers), 1) for key, rubric in rubrics.items()]
        while turns and time.monotonic() < deadline:
            evaluator, cascade, size = turns.pop(0)
            if not cascade.rubric.check and _share_left(database, settings, now) <= 0:
                continue
            if (each := await _round(database, settings, evaluator, cascade, size, now)) is not None:
                affordable = _share_left(database, settings, now) / (len(turns) + 1) / each if each else 2 * size
                turns.append((evaluator, cascade, max(int(min(affordable, 2 * size, _LARGEST_ROUND)), 1)))


async def _round(
    database: Database, settings: Settings, evaluator: EvaluatorVersion, cascade: SampleJudge, size: int, now: float
) -> float | None:
    """Returns the mean share of the daily cap that a trace cost, or None if no more can be judged for now."""
    with database.read() as connection:
        chosen = rejudging.waiting(connection, evaluator, size)
        sizes = samples.sizes(connection, [each.trace_id for each in chosen])
        totals = list(accumulate(sizes.get(each.trace_id, 0) for each in chosen))
        chosen = chosen[: max(bisect(totals, _ROUND_BYTES), 1)]
        stored = samples.get(connection, [each.trace_id for each in chosen])
        stored = {key: sample for key, sample in stored.items() if not backfill.is_outdated(connection, sample)}
    if not chosen:
        return None
    reweighted = [
        replace(sample, probability=sample.probability * each.probability)
        for each in chosen
        if (sample := stored.get(each.trace_id))
    ]
    results = await asyncio.gather(*(_judge(cascade, sample) for sample in reweighted))
    verdicts = [result for result in results if isinstance(result, Verdict)]
    used = _share_of_cap(settings, verdicts)
    # With the strong tier down only confident verdicts would finish, which would bias the rate. So a round is stored
    # whole or not at all, and the reply cache keeps what it paid for.
    is_whole = not any(isinstance(result, JudgeUnavailable) for result in results)
    with database.write() as connection:
        state.put(connection, _SPENT, [now // DAY, _spent_today(connection, now) + used])
        if is_whole:
            rejudging.finish(connection, evaluator, [each.trace_id for each in chosen], verdicts)
    return used / len(chosen) if is_whole else None


async def _judge(cascade: SampleJudge, sample: Sample) -> Verdict | JudgeUnavailable | None:
    """Returns None for a trace that the rubric skips, or one that would keep failing and hold up the rest."""
    try:
        return None if is_skipped(cascade.rubric, sample) else await cascade.judge(sample)
    except JudgeUnavailable as error:
        return None if error.suspect else error
    except Exception:
        log.exception("Trace %s could not be judged again, and is left out.", sample.subject_id)
        return None


def _share_of_cap(settings: Settings, verdicts: Sequence[Verdict]) -> float:
    """Returns the share used of the dollar cap or of the cap on unpriced calls, whichever is larger."""
    costs = [judgment.cost_usd for each in verdicts for judgment in (each.first, each.strong) if judgment]
    budget = settings.budget
    return max(sum(filter(None, costs)) / budget.usd_per_day, costs.count(None) / budget.unpriced_calls_per_day)


def _share_left(database: Database, settings: Settings, now: float) -> float:
    with database.read() as connection:
        day, ours = spend.day_so_far(connection, now), _spent_today(connection, now)
    budget = settings.budget
    used = max(day.gone_usd / budget.usd_per_day, day.unpriced_calls / budget.unpriced_calls_per_day)
    return min(DAILY_SHARE - ours, _STOP_AT_SHARE - used)


def _spent_today(connection: Connection, now: float) -> float:
    day, share = state.get(connection, _SPENT) or (None, 0)
    return share if day == now // DAY else 0
