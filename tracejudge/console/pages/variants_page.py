"""Serves the page that compares versions, models or the values of any other segment with a baseline."""

import time

from aiohttp import web

from judgecore.errors import UserError
from judgecore.settings.sampling import DEPLOYMENT_SEGMENTS
from judgecore.times import DAY
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.rates.variants import gather_variants
from worker.reporting.variants import MARGIN
from worker.reporting.window import RateWindow

_DAYS = ("1", "3", "7", "14", "28")


def variants_page(request: PageRequest) -> web.Response:
    fields, now = request.fields, time.time()
    by, days = fields.get("by") or "version", fields.get("days") or "7"
    if days not in _DAYS or "," in by:
        raise UserError(f"This page compares the values of one segment, over the last {', '.join(_DAYS)} days.")
    window = RateWindow.last(int(days) * DAY, now)
    segments = {name: fields[name] for name in DEPLOYMENT_SEGMENTS if fields.get(name) and name != by}
    found = gather_variants(request.database, request.config, window, by, segments, fields.get("baseline", ""), now)
    return request.page(
        "variants.html", found=found, window=window, all_days=_DAYS, margin=MARGIN, by=by, days=days, segments=segments
    )
