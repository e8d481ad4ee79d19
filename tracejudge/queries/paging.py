"""Cuts a list of records into the pages that the read API and the MCP tools serve."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from judgecore.errors import UserError

LARGEST_PAGE = 1000
BAD_CURSOR = (
    "`after` is not a cursor of this list. Give the `next` of one of its pages, or a `position` if the order is judged."
)


class ItemPage(NamedTuple):
    """`cursors` has, for each item, the `after` that continues the list behind it. `next` is None on the last page."""

    items: list[dict[str, Any]]
    cursors: list[str]
    next: str | None


def page_of(records: Iterable[dict[str, Any]], after: str | None, limit: int) -> ItemPage:
    """Pages a list that is worked out whole for each request. Its cursor is the number of items to skip."""
    start = read_number(after)
    items = list(islice(records, start, start + limit + 1))
    cursors = [str(start + count) for count in range(1, len(items[:limit]) + 1)]
    return ItemPage(items[:limit], cursors, cursors[-1] if len(items) > limit else None)


def read_number(cursor: str | None) -> int:
    if cursor and not re.fullmatch("[0-9]{1,18}", cursor):
        raise UserError(BAD_CURSOR)
    return int(cursor or 0)
