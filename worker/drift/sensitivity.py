"""Forecasts the smallest fall that the weekly drift test can see, and what sampling more would gain and cost."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sqlalchemy import Connection

from judgecore.settings import Settings
from judgecore.settings.sampling import SUCCESSES
from judgecore.store.ingest.counts import traffic_windows
from judgecore.store.verdicts.sums import rollups
from judgecore.tally import STRATUM
from judgecore.times import DAY, WEEK
from judgestats import drift
from judgestats.drift import DAYS, FIELDS, PASSED, PASSED_WEIGHT2, TESTS, WEIGHT, WEIGHT2
from rubrics.config import Config
from worker.budget.trace_costs import recent_costs
from worker.reporting.rates import RateEstimate
from worker.reporting.window import RateWindow

# A true change this many standard errors past the threshold is detected with 80% power.
POWER_Z = 0.84
_USUAL_PASS_RATE = 0.9
_SUGGESTED_RATES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)
# A higher sampling rate is suggested only if it shrinks the visible fall to this share of its size, or less.
_WORTHWHILE = 0.8

# Maps each stratum to its traces a day, and to how many of those are sampled.
DailyStrata = Mapping[str, tuple[float, float]]


@dataclass(frozen=True, slots=True)
class SamplingOption:
    """`extra_usd_per_day` is None when the price of judging is unknown."""

    successes: float
    fall: float
    extra_usd_per_day: float | None
    within_budget: bool


@dataclass(frozen=True, slots=True)
class VisibleFall:
    """`fall` is seen within a week four times in five. It is 1 when there are too few verdicts to see any fall."""

    fall: float
    better: SamplingOption | None

    @property
    def summary(self) -> str:
        if self.fall >= 1:
            now = "Too few verdicts come in a week for drift detection to see any fall in the pass rate."
        else:
            now = f"The smallest fall in the pass rate that shows within a week is about {_points(self.fall)}."
        if not (better := self.better):
            return f"{now} A higher `sampling.successes` would gain little."
        usd = better.extra_usd_per_day
        # The price is an upper estimate, since a smaller share of a larger sample goes to the strong tier.
        price = "at an unknown price" if usd is None else f"for up to about ${max(usd, 0.01):,.2f} a day more"
        cap = "" if better.within_budget else ", which needs a higher `budget.usd_per_day`"
        return f"{now} `sampling.successes: {better.successes:g}` would make it {_points(better.fall)}, {price}{cap}."

    def record(self) -> dict[str, Any]:
        return {"fall": self.fall, "better": self.better, "summary": self.summary}


def visible_fall(
    settings: Settings,
    strata: DailyStrata,
    usd_per_sampled_trace: float | None,
    rubrics: int,
    pass_rate: float = _USUAL_PASS_RATE,
    response: float = 1,
) -> VisibleFall | None:
    """`pass_rate` is the cheap tier's, and `response` is how far it moves for each point of a real change."""
    sampled = sum(count for _, count in strata.values())
    if not sampled:
        return None

    def fall_with(changed: DailyStrata) -> float:
        return min(_smallest_fall(settings, {**strata, **changed}, rubrics, pass_rate) / response, 1)

    fall, (traces, judged) = fall_with({}), strata.get(SUCCESSES, (0, 0))
    options = []
    for rate in _SUGGESTED_RATES:
        if rate > settings.sampling.successes and (more := traces * rate - judged) > 0:
            extra = None if usd_per_sampled_trace is None else more * usd_per_sampled_trace
            fits = (sampled + more) * (usd_per_sampled_trace or 0) <= settings.budget.usd_per_day
            options.append(SamplingOption(rate, fall_with({SUCCESSES: (traces, traces * rate)}), extra, fits))
    worthwhile = [option for option in options if option.fall <= _WORTHWHILE * fall]
    affordable = [option for option in worthwhile if option.within_budget] or worthwhile[:1]
    # The lowest rate is suggested that the highest affordable one would not improve on by much.
    better = next((option for option in affordable if affordable[-1].fall > _WORTHWHILE * option.fall), None)
    return VisibleFall(fall, better)


def visible_falls(
    connection: Connection, config: Config, last_week: Collection[RateEstimate], now: float
) -> dict[str, VisibleFall]:
    """Forecasts for each rubric that has at least a day of verdicts among the estimates of the last seven days."""
    settings, window = config.settings, RateWindow.last(WEEK, now)
    extents = rollups.extents(connection, *window)

    @cache
    def usd_and_successes() -> tuple[float | None, float]:
        costs = recent_costs(connection, settings.judges, now)
        usd = None if costs.unpriced_calls.others or not costs.verdicts else costs.usd.others
        return usd, traffic_windows.judgeable(connection, STRATUM, *window)[SUCCESSES]

    falls = {}
    for estimate in last_week:
        evaluator, tested = estimate.evaluator_version, estimate.cheap_tier
        began = min((extent.first_hour for extent in extents.get(evaluator.rubric, ())), default=now)
        if not tested or (days := (now - began) / DAY) < 1:
            continue
        strata: dict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))
        for extent in extents[evaluator.rubric]:
            for name, sums in rollups.totals(connection, extent.evaluator_version, STRATUM, *window).items():
                strata[name] = strata[name][0] + sums.all_w / days, strata[name][1] + sums.verdicts / days
        response = estimate.overturns.response if estimate.overturns else 1
        found = visible_fall(settings, strata, None, len(extents), tested.value, response)
        # Finding the price reads a thousand verdicts, so it is done only if a higher rate is worth suggesting.
        if found and found.better:
            usd, successes = usd_and_successes()
            # A higher rate samples more for every rubric, so the price goes by all the traffic and not by this one's.
            price = usd and usd * max(successes / max(strata[SUCCESSES][0] * days, 1), 1)
            found = visible_fall(settings, strata, price, len(extents), tested.value, response)
        if found:
            falls[evaluator.rubric] = found
    return falls


def _smallest_fall(settings: Settings, strata: DailyStrata, rubrics: int, pass_rate: float) -> float:
    """Runs the real weekly test on a history in which every day has the same traffic and pass rate."""
    judged = [(traces, sampled) for traces, sampled in strata.values() if sampled > 0]
    days = np.zeros((len(FIELDS), 1, DAYS))
    days[WEIGHT] = sum(traces for traces, _ in judged)
    days[WEIGHT2] = sum(traces**2 / sampled for traces, sampled in judged)
    # A rate of 100% has no variance, although the rate after a fall does.
    days[[PASSED, PASSED_WEIGHT2]] = days[[WEIGHT, WEIGHT2]] * min(max(pass_rate, 0.03), 0.97)
    week, variation = TESTS["week"], drift.daily_variance(days, settings.drift.daily_variation)
    weeks = drift.compare(days, week.current, week.baseline, variation)
    limit = drift.threshold("week", True, None, settings.drift.false_alerts_per_year / max(rubrics, 1))
    return float((limit + POWER_Z) * weeks.error[0]) if weeks.enough[0] else 1


def _points(fall: float) -> str:
    return f"{fall * 100:.{0 if fall >= 0.1 else 1}f} points"
