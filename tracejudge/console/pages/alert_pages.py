"""Serves the list of alerts and the page of one alert, and accepts an alert."""

import time
from contextlib import suppress

from aiohttp import web

from judgecore.errors import NotFound
from judgecore.times import DAY
from tracejudge.console.chart import Chart
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.alerts import alert_evidence, find_alerts
from worker.alerts.alerting import AlertAlreadyEnded, accept_alert

_PAST_DAYS = 90


def alert_list(request: PageRequest) -> web.Response:
    listed = find_alerts(request.database, ended_since=time.time() - _PAST_DAYS * DAY)
    return request.page("alert_list.html", alerts=listed, past_days=_PAST_DAYS)


def alert_page(request: PageRequest) -> web.Response:
    if not (found := alert_evidence(request.database, request.http.match_info["id"], time.time())):
        raise NotFound("There is no such alert. It may be from another database, or have ended over a year ago.")
    chart = Chart.of_trend(found.trend_until, found.trend)
    return request.page("alert.html", alert=found.alert, chart=chart, examples=found.examples)


def accept(request: PageRequest) -> web.Response:
    alert_id = request.http.match_info["id"]
    # After a double click, or when a colleague was quicker, the alert's page says how it ended.
    with suppress(AlertAlreadyEnded), request.database.write() as connection:
        accept_alert(connection, request.config.settings, alert_id, time.time())
    return request.redirect(f"alerts/{alert_id}")
