"""Gathers the overview: each rubric's recent pass rates, stalled work, spend and the top failure modes."""

from collections.abc import Iterator
from dataclasses import dataclass

from judgecore.store.database import Database
from judgecore.store.queues import workers
from judgecore.store.verdicts.search_index import browse
from judgecore.store.verdicts.search_index.search import judged_under
from judgecore.times import DAY, WEEK
from rubrics.config import Config
from rubrics.rubric import Rubric
from tracejudge.queries.first_traces import first_traces_notice
from tracejudge.queries.rates.failures import FailureReport, gather_failures
from tracejudge.queries.stalls import Stall, find_stalls
from worker.budget.spending import Spending, spending, spending_today
from worker.drift.headline import KnownRates
from worker.drift.sensitivity import VisibleFall, visible_falls
from worker.drift.week_over_week import WeekOverWeek, compare_weeks
from worker.evals.calibration.state import CalibrationState, calibration_state
from worker.reporting.rates import (
    DailyRate,
    RateEstimate,
    conversation_rubrics,
    daily_trend,
    rates_in_window,
    rubrics_in_use,
)
from worker.reporting.window import RateWindow, weeks_ending

_DAYS_SHOWN = 28
# With more of the traffic than this still waiting for a verdict, the rate of the rest would mislead.
_MOST_WAITING_SHARE = 0.2


@dataclass(frozen=True)
class RubricSummary:
    """`last_week` is None when it was judged under another version of the rubric, or by other judges.

    `comparison` is the rubric's overall row of `tracejudge drift`.
    """

    rubric: Rubric
    this_week: RateEstimate | None
    last_week: RateEstimate | None
    trend: list[DailyRate]
    calibration: CalibrationState
    visible_fall: VisibleFall | None
    comparison: WeekOverWeek | None

    @property
    def is_incomplete(self) -> bool:
        return self.this_week is not None and self.this_week.waiting_share > _MOST_WAITING_SHARE

    @property
    def judged_under(self) -> str | None:
        return judged_under(*self.this_week.evaluator_version[1:]) if self.this_week else None


@dataclass(frozen=True)
class Overview:
    """`without_worker` counts the verdicts that are awaited while no worker runs. That becomes a stall only later."""

    window: RateWindow
    summaries: list[RubricSummary]
    stalls: list[Stall]
    without_worker: int
    today: Spending
    week: Spending
    failures: FailureReport
    first_traces: str | None


def gather_overview(database: Database, config: Config, now: float) -> Overview | None:
    """Returns None until the first verdict is stored."""
    with database.read() as connection:
        if not browse.page(connection, browse.VerdictSearch(), 1).verdicts:
            return None
        has_worker = workers.alive(connection, now) > 0
        first_traces = first_traces_notice(connection, config.settings.sampling)
        by_conversation = conversation_rubrics(config)
        rates = {
            each: rates_in_window(connection, *each, of_conversations=by_conversation) for each in weeks_ending(now)
        }
    window = RateWindow.last(WEEK, now)
    failures = gather_failures(database, config, now, detailed=False, rates=rates[window])
    stalls = find_stalls(database, config.settings, config.rubrics, now)
    today, week = spending_today(database, now), spending(database, now - WEEK, now)
    summaries = list(_summaries(database, config, rates, now))
    waiting = sum(each.this_week.waiting + each.this_week.pending for each in summaries if each.this_week)
    return Overview(window, summaries, stalls, 0 if has_worker else waiting, today, week, failures, first_traces)


def _summaries(database: Database, config: Config, rates: KnownRates, now: float) -> Iterator[RubricSummary]:
    last_week, this_week = ({rate.evaluator_version.rubric: rate for rate in each} for each in rates.values())
    with database.read() as connection:
        falls = visible_falls(connection, config, this_week.values(), now)
        weeks = compare_weeks(
            connection, config.settings.drift, config.rubrics, now, overall_only=True, known_rates=rates
        )
        comparisons = {each.rubric: each for each in weeks}
        for name, rubric in rubrics_in_use(connection, config).items():
            current, previous = this_week.get(name), last_week.get(name)
            # While all of this week's traces wait, its estimate names no rubric version.
            latest = current if current and current.evaluator_version.rubric_version else previous
            if latest and previous and latest.evaluator_version != previous.evaluator_version:
                previous = None
            days = (
                daily_trend(connection, latest.evaluator_version, now - (_DAYS_SHOWN - 1) * DAY, now) if latest else []
            )
            calibration = calibration_state(database, rubric, config.settings.judges, now)
            yield RubricSummary(rubric, current, previous, days, calibration, falls.get(name), comparisons.get(name))
