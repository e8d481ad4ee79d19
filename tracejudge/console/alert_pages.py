"""The alerts, and the evidence behind one."""

import time

from aiohttp import web

from judgecore.times import DAY
from tracejudge.console.chart import Chart
from tracejudge.console.page_request import NotFound, PageRequest
from tracejudge.queries.alerts import alert_evidence, find_alerts
from worker.alerts.alerting import accept_alert

_PAST_DAYS = 90


def alert_list(visit: PageRequest) -> web.Response:
    listed = find_alerts(visit.console.database, ended_since=time.time() - _PAST_DAYS * DAY)
    return visit.page("alert_list.html", alerts=listed, past_days=_PAST_DAYS)


def alert_page(visit: PageRequest) -> web.Response:
    if not (found := alert_evidence(visit.console.database, visit.request.match_info["id"], time.time())):
        raise NotFound("There is no such alert. It may be from another database, or have ended over a year ago.")
    chart = Chart.of_trend(found.trend_until, found.trend)
    return visit.page("alert.html", alert=found.alert, chart=chart, examples=found.examples)


def accept(visit: PageRequest) -> web.Response:
    with visit.console.database.write() as connection:
        alert = accept_alert(connection, visit.console.config.settings, visit.request.match_info["id"], time.time())
    return visit.redirect(f"alerts/{alert.id}")
