"""Serves the list of verdicts, with its filters and search."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, date, datetime

from aiohttp import web

from judgecore.errors import UserError
from judgecore.store.ingest import conversations, segments
from judgecore.store.verdicts import browse
from judgecore.times import DAY
from tracejudge.console.page_request import CONSOLE, Console, PageRequest

PAGE_SIZE = 50
LONGEST_SEARCH = 200
_FILTERS = ("q", "rubric", "label", "tier", "segment", "from", "to")
_TRACE_ID = re.compile("[0-9a-f]{32}")
_DAYS_OF_SEGMENTS = 14


def verdict_list(request: PageRequest) -> web.Response:
    filters = {name: request.fields.get(name, "") for name in _FILTERS}
    search, before = search_from(filters, request.http.app[CONSOLE]), request.fields.get("before", "")
    if before and not re.fullmatch("[0-9]{1,19}", before):
        raise UserError("This address is damaged: `before` does not identify a page. Start again from Verdicts.")
    today = int(time.time() // DAY)
    with request.database.read() as connection:
        page = browse.page(connection, search, PAGE_SIZE, int(before) if before else None)
        seen = segments.sampled_on(connection, range(today - _DAYS_OF_SEGMENTS, today + 1))
        named = conversations.with_id(connection, search.ids) if search.ids else []
    # A conversation id or a user id may look like a trace id.
    is_other_id = named or any(verdict.user_id in search.ids for verdict in page.verdicts)
    if _TRACE_ID.fullmatch(search.text.lower()) and not is_other_id:
        return request.redirect(f"verdicts/{search.text.lower()}")
    pairs = {(name, value) for _, name, value in seen}
    for verdict in page.verdicts:
        pairs |= {*verdict.segments.items(), ("stratum", verdict.stratum)}
    rubrics = request.config.rubrics
    labels = dict.fromkeys(label for rubric in rubrics.values() for label in reversed(rubric.grades))
    choices = {
        "rubric": list(rubrics),
        "label": [*labels, "unscored"],
        "tier": ["code", "cheap", "strong"],
        "segment": [f"{name}={value}" for name, value in sorted(pairs)],
    }
    return request.page(
        "verdict_list.html",
        page=page,
        conversations=named,
        filters=filters,
        choices=choices,
        paged=bool(before),
        longest=LONGEST_SEARCH,
    )


def search_from(fields: Mapping[str, str], console: Console) -> browse.VerdictSearch:
    text = fields.get("q", "")
    if len(text) > LONGEST_SEARCH:
        raise UserError(f"A search can be at most {LONGEST_SEARCH} characters long. Use fewer words.")
    last_day = _day(fields, "to")
    return browse.VerdictSearch(
        text=text,
        rubric=fields.get("rubric", ""),
        label=fields.get("label", ""),
        tier=fields.get("tier", ""),
        segment=fields.get("segment", ""),
        since=_day(fields, "from"),
        until=None if last_day is None else last_day + DAY,
        ids=console.masker.stored_spellings(text) if text else (),
    )


def _day(fields: Mapping[str, str], name: str) -> float | None:
    if not (text := fields.get(name)):
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise UserError(f"`{name}` is not a date. Write it as year, month and day, such as 2027-01-31.") from None
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
