"""Serves the list of verdicts, with its filters and search."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, date, datetime

from aiohttp import web

from judgecore.errors import UserError
from judgecore.store.verdicts.search_index.browse import VerdictSearch
from judgecore.times import DAY, read_time
from tracejudge.console.page_request import CONSOLE, Console, PageRequest
from tracejudge.queries.verdicts.verdict_search import MOST_COUNTED, list_verdicts, recent_segments

PAGE_SIZE = 50
LONGEST_SEARCH = 200
# The last three have no box in the form. Other pages use them to link to exactly the verdicts that they count.
_FILTERS = ("q", "rubric", "label", "tier", "segment", "from", "to", "since", "until", "unscored_under")


def verdict_list(request: PageRequest) -> web.Response:
    filters = {name: request.fields.get(name, "") for name in _FILTERS}
    search, before = search_from(filters, request.http.app[CONSOLE]), request.fields.get("before", "")
    if before and not re.fullmatch("[0-9]{1,19}", before):
        raise UserError("This address is damaged: `before` does not identify a page. Start again from Verdicts.")
    listing = list_verdicts(request.database, search, PAGE_SIZE, int(before) if before else None)
    # What looks like a trace id may also be a word, a conversation id or a user id. The list then offers each.
    if len(listing.trace_ids) == 1 and not listing.verdicts and not listing.conversations:
        return request.redirect(f"verdicts/{listing.trace_ids[0]}")
    pairs = recent_segments(request.database, time.time())
    for verdict in listing.verdicts:
        pairs |= {*verdict.segments.items(), ("stratum", verdict.stratum)}
    rubrics = request.config.rubrics
    levels = (label for rubric in rubrics.values() for label in reversed(rubric.grades))
    choices = {
        "rubric": list(rubrics),
        "label": list(dict.fromkeys(["pass", "fail", *levels, "unscored"])),
        "tier": ["code", "cheap", "strong"],
        "segment": [f"{name}={value}" for name, value in sorted(pairs)],
    }
    return request.page(
        "verdict_list.html",
        listing=listing,
        search=search,
        filters=filters,
        choices=choices,
        paged=bool(before),
        longest=LONGEST_SEARCH,
        most_counted=MOST_COUNTED,
    )


def search_from(fields: Mapping[str, str], console: Console) -> VerdictSearch:
    text = fields.get("q", "")
    if len(text) > LONGEST_SEARCH:
        raise UserError(f"A search can be at most {LONGEST_SEARCH} characters long. Use fewer words.")
    last_day = _day(fields, "to")
    return VerdictSearch(
        text=text,
        rubric=fields.get("rubric", ""),
        label=fields.get("label", ""),
        tier=fields.get("tier", ""),
        segment=fields.get("segment", ""),
        since=_moment(fields, "since") or _day(fields, "from"),
        until=_moment(fields, "until") or (None if last_day is None else last_day + DAY),
        unscored_under=fields.get("unscored_under", ""),
        ids=console.masker.stored_spellings(text) if text else (),
    )


def _moment(fields: Mapping[str, str], name: str) -> float | None:
    if not (text := fields.get(name)):
        return None
    try:
        moment = read_time(text, time.time())
        # A time that has no date could not be shown on the page.
        datetime.fromtimestamp(moment, UTC)
    except (ValueError, OverflowError, OSError):
        raise UserError(f"`{name}` is not a time. Write it as 2027-01-31T09:00, or as an age such as 7d.") from None
    return moment


def _day(fields: Mapping[str, str], name: str) -> float | None:
    if not (text := fields.get(name)):
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise UserError(f"`{name}` is not a date. Write it as year, month and day, such as 2027-01-31.") from None
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
