"""Shows the overview page or, until there is a verdict, how to send a first trace."""

import time
from dataclasses import replace

from aiohttp import web

from judgecore.trace import Skip
from tracejudge.console.chart import Chart
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.alerts import find_alerts
from tracejudge.queries.rates.overview import gather_overview
from tracejudge.queries.status import pipeline_status

_TOP_MODES = 3


def overview_page(request: PageRequest) -> web.Response:
    database, config, now = request.database, request.config, time.time()
    alerts = find_alerts(database)
    if overview := gather_overview(database, config, now):
        charts = {each.rubric.name: Chart.of_trend(now, each.trend) for each in overview.summaries}
        failures = overview.failures
        top_modes = {each.rubric: replace(failures, rubrics=[each]).top_modes[:_TOP_MODES] for each in failures.rubrics}
        return request.page("overview.html", **vars(overview), alerts=alerts, charts=charts, top_modes=top_modes)
    return request.page("first_trace.html", arrived=pipeline_status(database, config, now), alerts=alerts, skips=Skip)
