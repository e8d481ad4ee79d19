"""The alerts, and the evidence behind one."""

import time

from aiohttp import web
from sqlalchemy import Connection

from judgecore.alert import Alert, RateChange
from judgecore.store import alerts
from judgecore.store.verdicts import verdicts
from judgecore.tally import EvaluatorVersion
from judgecore.times import DAY
from tracejudge.console.chart import Chart, Point
from tracejudge.console.page_request import NotFound, PageRequest
from worker.alerts.alerting import accept_alert
from worker.reporting.rates import daily_trend

_PAST_DAYS = 90
_DAYS_SHOWN = 28


def alert_list(visit: PageRequest) -> web.Response:
    with visit.console.database.read() as connection:
        listed = alerts.listed(connection, ended_since=time.time() - _PAST_DAYS * DAY)
    return visit.page("alert_list.html", alerts=listed, past_days=_PAST_DAYS)


def alert_page(visit: PageRequest) -> web.Response:
    with visit.console.database.read() as connection:
        if not (alert := alerts.get(connection, visit.request.match_info["id"])):
            raise NotFound("There is no such alert. It may be from another database, or have ended over a year ago.")
        chart = _chart(connection, alert, alert.change) if alert.change else None
        traces = verdicts.Filter(trace_ids=[example.trace_id for example in alert.examples])
        examples = {
            verdict.trace_id: verdict
            for verdict in verdicts.find(connection, traces)
            if verdict.rubric == alert.rubric
            and (not alert.change or verdict.rubric_version == alert.change.rubric_version)
        }
    return visit.page("alert.html", alert=alert, chart=chart, examples=examples)


def _chart(connection: Connection, alert: Alert, change: RateChange) -> Chart:
    """Of the first tier's pass rate, on which drift is tested, from before the baseline to past the alert's end."""
    now = time.time()
    until = min(now, (alert.ended_at or now) + 3 * DAY)
    since = min(change.baseline[0], until - (_DAYS_SHOWN - 1) * DAY)
    instrument = EvaluatorVersion(alert.rubric or "", change.rubric_version, change.judge_version)
    days = daily_trend(connection, instrument, since, until, change.segment, first_tier=True)
    points = [Point(day.start, *day.pass_rate, day.judged, day.waiting) for day in days if day.pass_rate]
    return Chart.ending(until, points)


def accept(visit: PageRequest) -> web.Response:
    with visit.console.database.write() as connection:
        alert = accept_alert(connection, visit.console.config.settings, visit.request.match_info["id"], time.time())
    return visit.redirect(f"alerts/{alert.id}")
