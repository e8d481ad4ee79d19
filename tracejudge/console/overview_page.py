"""Shows the overview page or, until there is a verdict, how to send a first trace."""

import time

from aiohttp import web

from judgecore.trace import Skip
from tracejudge.console.chart import Chart
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.alerts import find_alerts
from tracejudge.queries.overview import gather_overview
from tracejudge.queries.status import pipeline_status


def overview_page(request: PageRequest) -> web.Response:
    database, config, now = request.database, request.config, time.time()
    alerts = find_alerts(database)
    if overview := gather_overview(database, config, now):
        charts = {each.rubric.name: Chart.of_trend(now, each.trend) for each in overview.summaries}
        return request.page("overview.html", **vars(overview), alerts=alerts, charts=charts)
    return request.page("first_trace.html", arrived=pipeline_status(database, config, now), alerts=alerts, skips=Skip)
