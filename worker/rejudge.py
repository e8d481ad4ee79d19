"""Judges a sample of the last two weeks' transcripts again after a change of rubric version or first tier.

That gives drift and the figures a past. It uses no jobs, so it is never exported, never thins live traffic as a
backlog would, and holds up no trace.
"""

import asyncio
import logging
import time
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from judgecore.draw import draw
from judgecore.prompt import JudgeUnavailable
from judgecore.settings import Settings
from judgecore.store import state
from judgecore.store.database import Database
from judgecore.store.ingest import samples
from judgecore.store.providers import spend
from judgecore.store.queues import lags, rejudging
from judgecore.store.queues.rejudging import Redrawn
from judgecore.store.sql import hold_lock
from judgecore.store.verdicts import rollups
from judgecore.tally import EvaluatorVersion
from judgecore.times import DAY, WEEK
from judgecore.trace import Sample
from judgecore.verdict import Verdict
from rubrics.config import Config
from rubrics.rubric import Rubric
from worker.judging.cascade import Cascade
from worker.judging.distilled.judge import load_distilled
from worker.judging.tiers import judges_version
from worker.providers.client import ProviderClient

log = logging.getLogger(__name__)

# For each rubric. That gives drift about a thousand verdicts for each of its two weeks.
SAMPLE_SIZE = 2000
# Shares of the daily cap: the most that this work takes in a day, and the day's use at which it stops.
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
    settings, rubrics = config.settings, list(config.rubrics.values())
    unfinished = {}
    for rubric in rubrics:
        if rubric.check or not settings.judges.missing:
            distilled = load_distilled(database, rubric, settings.judges)
            version = judges_version(rubric, settings.judges, distilled.name if distilled else None)
            first_tier = EvaluatorVersion(rubric.name, rubric.version, version).first_tier
            _draw_sample(database, first_tier, now)
            with database.read() as connection:
                if rejudging.waiting(connection, first_tier, 1):
                    # A batch API would leave drift without a past for another day.
                    unfinished[first_tier] = replace(rubric, urgent=True)
    if unfinished and not _live_traffic_waits(database, rubrics, now) and _take_lease(database, now):
        try:
            asyncio.run(_work(database, settings, unfinished, now))
        finally:
            with database.write() as connection:
                state.put(connection, _LEASE, None)


def _take_lease(database: Database, now: float) -> bool:
    """A scheduler that starts makes every job due, even one that is running, and both would pay for the same calls."""
    with database.write() as connection:
        hold_lock(connection, _LEASE)
        is_free = abs(now - (state.get(connection, _LEASE) or 0)) > _LEASE_SECONDS
        if is_free:
            state.put(connection, _LEASE, now)
    return is_free


def _draw_sample(database: Database, first_tier: EvaluatorVersion, now: float) -> None:
    """Draws from the time since this first tier's last draw, if another has judged in it. No time is drawn twice."""
    name = f"rejudge.drawn_until.{'/'.join(first_tier)}"
    with database.read() as connection:
        drawn_until = state.get(connection, name)
        since = max(now - 2 * WEEK, drawn_until or 0)
        extents = rollups.extents(connection, since).get(first_tier.rubric, [])
        if not any(each.instrument.first_tier != first_tier and since < each.last_hour <= now for each in extents):
            return
        probability = min(SAMPLE_SIZE / max(rejudging.count_stored(connection, now - 2 * WEEK), 1), 1.0)
        places = ((key, draw("rejudge", *first_tier, key)) for key in rejudging.stored_ids(connection, since, now))
        drawn = [Redrawn(key, probability, place) for key, place in places if place < probability]
    with database.write() as connection:
        hold_lock(connection, name)
        if state.get(connection, name) == drawn_until:
            rejudging.add(connection, first_tier, drawn)
            state.put(connection, name, now)


def _live_traffic_waits(database: Database, rubrics: Sequence[Rubric], now: float) -> bool:
    urgent = [rubric.name for rubric in rubrics if rubric.urgent]
    with database.read() as connection:
        lag, _ = lags.judging(connection, urgent, urgent)
    return now - (lag.waiting_since or now) > _LIVE_LAG_SECONDS


async def _work(database: Database, settings: Settings, rubrics: Mapping[EvaluatorVersion, Rubric], now: float) -> None:
    """The rubrics take turns, so that each has some past if the day's money runs out."""
    deadline = time.monotonic() + _RUN_SECONDS
    async with ProviderClient(settings, database) as providers:
        # Each begins with one trace, to learn how many the money allows.
        turns = [(key, Cascade(database, settings, rubric, providers), 1) for key, rubric in rubrics.items()]
        while turns and time.monotonic() < deadline:
            first_tier, cascade, size = turns.pop(0)
            if not cascade.rubric.check and _share_left(database, settings, now) <= 0:
                continue
            if (each := await _round(database, settings, first_tier, cascade, size, now)) is not None:
                affordable = _share_left(database, settings, now) / (len(turns) + 1) / each if each else 2 * size
                turns.append((first_tier, cascade, max(int(min(affordable, 2 * size, _LARGEST_ROUND)), 1)))


async def _round(
    database: Database, settings: Settings, first_tier: EvaluatorVersion, cascade: Cascade, size: int, now: float
) -> float | None:
    """Returns the share of the cap that a trace took, or None if no more can be done just now."""
    with database.read() as connection:
        drawn = rejudging.waiting(connection, first_tier, size)
        sizes = samples.sizes(connection, [each.trace_id for each in drawn])
        totals = list(accumulate(sizes.get(each.trace_id, 0) for each in drawn))
        drawn = drawn[: max(bisect(totals, _ROUND_BYTES), 1)]
        stored = samples.get(connection, [each.trace_id for each in drawn])
    if not drawn:
        return None
    reweighted = [
        replace(sample, probability=sample.probability * each.probability)
        for each in drawn
        if (sample := stored.get(each.trace_id))
    ]
    results = await asyncio.gather(*(_judge(cascade, sample) for sample in reweighted))
    verdicts = [result for result in results if isinstance(result, Verdict)]
    used = _share_of_cap(settings, verdicts)
    # With the strong tier down only the sure verdicts would finish, so a round counts whole or not at all. The
    # replies that it paid for are kept for the next try.
    is_whole = not any(isinstance(result, JudgeUnavailable) for result in results)
    with database.write() as connection:
        state.put(connection, _SPENT, [now // DAY, _spent_today(state.get(connection, _SPENT), now) + used])
        if is_whole:
            rejudging.finish(connection, first_tier, [each.trace_id for each in drawn], verdicts)
    return used / len(drawn) if is_whole else None


async def _judge(cascade: Cascade, sample: Sample) -> Verdict | JudgeUnavailable | None:
    """Gives None for a trace that the rubric does not apply to, or that would fail again and hold up the rest."""
    if not sample.trace.flaw and cascade.rubric.skips(sample.trace.transcript, sample.segments):
        return None
    try:
        verdict = await cascade.first(sample, batch=False)
        return await cascade.strong(sample, verdict, batch=False) if verdict.status == "pending" else verdict
    except JudgeUnavailable as trouble:
        return None if trouble.suspect else trouble
    except Exception:
        log.exception("Trace %s could not be judged again, and is left out.", sample.trace.trace_id)
        return None


def _share_of_cap(settings: Settings, verdicts: Sequence[Verdict]) -> float:
    """Of the dollars or of the calls of unknown price, whichever is the larger."""
    costs = [judgment.cost_usd for each in verdicts for judgment in (each.first, each.strong) if judgment]
    budget = settings.budget
    return max(sum(filter(None, costs)) / budget.usd_per_day, costs.count(None) / budget.unpriced_calls_per_day)


def _share_left(database: Database, settings: Settings, now: float) -> float:
    with database.read() as connection:
        day, ours = spend.day_so_far(connection, now), _spent_today(state.get(connection, _SPENT), now)
    budget = settings.budget
    used = max(day.gone_usd / budget.usd_per_day, day.unpriced_calls / budget.unpriced_calls_per_day)
    return min(DAILY_SHARE - ours, _STOP_AT_SHARE - used)


def _spent_today(noted: list[float] | None, now: float) -> float:
    return noted[1] if noted and noted[0] == now // DAY else 0
