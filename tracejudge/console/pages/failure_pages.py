"""Serves the list of failure modes and the page of one mode, and renames, merges, ignores and resolves modes."""

import re
import time

from aiohttp import web

from judgecore.errors import NotFound, UserError
from judgecore.failure_mode import LONGEST_NAME, FailureMode
from judgecore.store.failures import modes
from judgecore.tally import series_named
from judgecore.times import read_time
from tracejudge.console.page_request import PageRequest, threaded
from tracejudge.queries.rates.failures import (
    FailureReport,
    failures_of_mode,
    gather_failures,
    judged_rubrics,
    mode_catalogue,
)

_PERIODS = {"": "Last 7 days", "24h": "Last 24 hours", "14d": "Last 14 days", "28d": "Last 28 days"}
_PAGE_SIZE = 25


def failure_list(request: PageRequest) -> web.Response:
    rubrics = judged_rubrics(request.database, request.config)
    rubric = request.fields.get("rubric") or next(iter(rubrics), "")
    report, kept = _report(request, rubric), _filters(request)
    return request.page("failure_list.html", report=report, rubric=rubric, rubrics=rubrics, periods=_PERIODS, kept=kept)


def mode_page(request: PageRequest) -> web.Response:
    mode_id, catalogue = int(request.http.match_info["id"]), mode_catalogue(request.database)
    if not (mode := next((each for each in catalogue if each.id == mode_id), None)):
        raise NotFound("There is no such failure mode. The Failures page lists those that exist.")
    if mode.merged_into:
        return request.redirect(f"failures/{mode.merged_into}", **_filters(request))
    others = [each for each in catalogue if each.rubric == mode.rubric and each != mode and not each.merged_into]
    return _part_page(request, mode.rubric, mode, others)


def other_page(request: PageRequest) -> web.Response:
    if not (rubric := request.fields.get("rubric")):
        return request.redirect("failures")
    return _part_page(request, rubric, None, [])


def change_mode(request: PageRequest) -> web.Response:
    mode_id, fields, now = int(request.http.match_info["id"]), request.fields, time.time()
    with request.database.write() as connection:
        match fields.get("action"):
            case "rename":
                mode = modes.rename(connection, mode_id, fields.get("name", ""))
            case "merge":
                into_id = _number(request, "into")
                # A double click sends the form twice.
                is_done = modes.get(connection, mode_id).merged_into == into_id
                mode = modes.get(connection, into_id) if is_done else modes.merge(connection, mode_id, into_id, now)
            case "open" | "ignored" | "resolved" as state:
                mode = modes.set_state(connection, mode_id, state, now)
            case _:
                raise UserError("The form names no action. Open the mode's page and try again.")
    return request.redirect(f"failures/{mode.id}", **_filters(request))


def _part_page(request: PageRequest, rubric: str, mode: FailureMode | None, others: list[FailureMode]) -> web.Response:
    report, page = _report(request, rubric), _number(request, "page")
    found = next(iter(report.rubrics), None)
    kind, mode_id = ("mode", mode.id) if mode else ("other", None)
    parts = [each for each in (found.parts if found else ()) if each.kind == kind and each.id == mode_id]
    listed = failures_of_mode(request.database, found, mode_id, _PAGE_SIZE + 1, page * _PAGE_SIZE) if found else []
    return request.page(
        "failure_mode.html",
        rubric=rubric,
        mode=mode,
        others=others,
        report=report,
        found=found,
        part=next(iter(parts), None),
        verdicts=listed[:_PAGE_SIZE],
        page=page,
        has_older=len(listed) > _PAGE_SIZE,
        kept=_filters(request),
        longest=LONGEST_NAME,
    )


def _filters(request: PageRequest) -> dict[str, str]:
    return {name: request.fields.get(name, "") for name in ("since", "segment")}


def _report(request: PageRequest, rubric: str) -> FailureReport:
    filters, now = _filters(request), time.time()
    try:
        since = read_time(filters["since"], now) if filters["since"] else None
    except ValueError as error:
        raise UserError(f"The period could not be read: {error}") from None
    segments = dict([series_named(filters["segment"])]) if filters["segment"] else {}
    return gather_failures(request.database, request.config, now, since, rubric or None, segments)


def _number(request: PageRequest, name: str) -> int:
    if not re.fullmatch("[0-9]{0,9}", text := request.fields.get(name, "")):
        raise UserError(f"`{name}` must be a whole number. Start again from Failures.")
    return int(text or 0)


ROUTES = [
    web.get("/failures", threaded(failure_list)),
    web.get("/failures/other", threaded(other_page)),
    web.get("/failures/{id:[0-9]{1,9}}", threaded(mode_page)),
    web.post("/failures/{id:[0-9]{1,9}}", threaded(change_mode)),
]
