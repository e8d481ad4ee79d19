"""The first page: how quality stands, or, before there is a verdict, how to get one."""

import time
from dataclasses import dataclass

from aiohttp import web
from sqlalchemy import Connection

from judgecore.store import alerts
from judgecore.store.verdicts import browse
from judgecore.store.verdicts.rollups import hour_of
from judgecore.times import DAY, HOUR, WEEK
from judgecore.trace import Skip
from judgecore.verdict import Verdict
from rubrics.rubric import Rubric
from tracejudge.console.chart import Chart, Point
from tracejudge.console.page_request import Console, PageRequest
from tracejudge.queries.stalls import find_stalls
from tracejudge.queries.status import pipeline_status
from worker.budget.spending import spending, spending_today
from worker.evals.calibration.state import CalibrationState, calibration_state
from worker.reporting.rates import RateEstimate, daily_trend, window_figures

_DAYS_SHOWN = 28
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class RubricSummary:
    """`last_week` is None when it was judged under another version of the rubric, or by other judges."""

    rubric: Rubric
    this_week: RateEstimate | None
    last_week: RateEstimate | None
    chart: Chart
    calibration: CalibrationState


def overview_page(visit: PageRequest) -> web.Response:
    console, now = visit.console, time.time()
    with console.database.read() as connection:
        open_alerts = alerts.listed(connection)
        has_verdicts = bool(browse.page(connection, browse.VerdictSearch(), 1).verdicts)
        failures = _latest_failures(connection, console)
    if not has_verdicts:
        arrived = pipeline_status(console.database, console.config, now)
        return visit.page("first_trace.html", arrived=arrived, alerts=open_alerts, skips=list(Skip))
    return visit.page(
        "overview.html",
        standings=_standings(console, now),
        alerts=open_alerts,
        stalls=find_stalls(console.database, console.config.settings, console.config.rubrics, now),
        today=spending_today(console.database, now),
        week=spending(console.database, now - WEEK, now),
        failures=failures,
    )


def _latest_failures(connection: Connection, console: Console) -> list[Verdict]:
    rubrics = console.config.rubrics.values()
    failing = {label for rubric in rubrics for label, grade in rubric.grades.items() if not grade.passed}
    pages = (browse.page(connection, browse.VerdictSearch(label=label), _FAILURES_SHOWN) for label in failing)
    found = (verdict for page in pages for verdict in page.verdicts if not verdict.final.passed)
    return sorted(found, key=lambda verdict: -verdict.traced_at)[:_FAILURES_SHOWN]


def _standings(console: Console, now: float) -> list[RubricSummary]:
    # On the hour, since figures are kept by the hour and no hour may count in both weeks.
    week_began = hour_of(now) + HOUR - WEEK
    standings = []
    with console.database.read() as connection:
        this_week, last_week = (
            {figure.instrument.rubric: figure for figure in window_figures(connection, since, since + WEEK)}
            for since in (week_began, week_began - WEEK)
        )
        for name, rubric in console.config.rubrics.items():
            current, previous = this_week.get(name), last_week.get(name)
            # While all of this week's traces wait, its figure has no instrument.
            latest = current if current and current.instrument.rubric_version else previous
            if latest and previous and latest.instrument != previous.instrument:
                previous = None
            days = daily_trend(connection, latest.instrument, now - (_DAYS_SHOWN - 1) * DAY, now) if latest else []
            points = [Point(day.start, *day.pass_rate, day.judged, day.waiting) for day in days if day.pass_rate]
            calibration = calibration_state(console.database, rubric, console.config.settings.judges, now)
            standings.append(RubricSummary(rubric, current, previous, Chart.ending(now, points), calibration))
    return standings
