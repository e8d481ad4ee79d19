"""Serves the page that shows how often users and the judge disagree, and lists those cases for labelling."""

import time
from itertools import islice

from aiohttp import web

from judgecore.store.verdicts import rated, verdicts
from judgecore.times import WEEK
from tracejudge.console.page_request import PageRequest
from tracejudge.queries.verdicts.feedback import rated_verdicts, user_disagreement
from worker.reporting.window import RateWindow

_MOST_CASES = 100


def feedback_page(request: PageRequest) -> web.Response:
    rubrics, window = request.config.rubrics, RateWindow.last(WEEK, time.time())
    with request.database.read() as connection:
        found = rated_verdicts(connection, verdicts.Filter(since=window.since), "disagrees")
        current = (
            each for each in found if each.rubric in rubrics and rubrics[each.rubric].version == each.rubric_version
        )
        return request.page(
            "feedback.html",
            counts=rated.counts(connection, window.since or 0),
            disagreement=user_disagreement(connection, rubrics, window),
            cases=list(islice(current, _MOST_CASES)),
            most_cases=_MOST_CASES,
        )
